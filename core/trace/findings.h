// What a profile means: what limits the step, and what to change.
#pragma once

#include <string>
#include <vector>

#include "core/trace/profile.h"
#include "core/trace/statistics.h"

namespace graphrun {

/// Names in the sentences are quoted and printable.
struct Finding {
  std::string_view code;
  std::string detail;              ///< This states the conclusion.
  std::string evidence;            ///< This gives the measurements that the conclusion rests on.
  std::vector<std::string> nodes;  ///< These are the first few nodes that the finding is about.
};

/// How the run was set up.
struct RunFacts {
  const DeviceSpecs& devices;
  const Latencies& latencies;
  int64_t warmup = 0;
  int inter_op = 1;
  int streams = 1;
};

/// Returns a few findings. Those that concern the largest share of the step come first.
std::vector<Finding> findings_of(const Recording& recording, const Profile& profile, const RunFacts& facts);

/// Formats a fraction as "82%" or "4.5%".
std::string format_share(double share);

/// Formats a factor as "1.25x" or "38x".
std::string format_factor(double factor);

}  // namespace graphrun
