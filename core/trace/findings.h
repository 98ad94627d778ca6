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
  std::string detail;              ///< The conclusion.
  std::string evidence;            ///< The measurements that it rests on.
  std::vector<std::string> nodes;  ///< The first few that it is about.
};

/// How the run was set up.
struct RunFacts {
  const DeviceSpecs& devices;
  const Latencies& latencies;
  int64_t warmup = 0;
  int inter_op = 1;
  int streams = 1;
};

/// A few, with those that concern the most of the step first.
std::vector<Finding> findings_of(const Recording& recording, const Profile& profile, const RunFacts& facts);

/// "82%", "4.5%"
std::string format_share(double share);

/// "1.25x", "38x"
std::string format_factor(double factor);

}  // namespace graphrun
