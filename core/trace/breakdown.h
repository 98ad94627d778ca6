// Where the time of a step goes: on each thread and stream, and along the longest chain of dependent work.
#pragma once

#include <span>
#include <vector>

#include "core/trace/recorder.h"

namespace graphrun {

/// In microseconds.
struct TimeShares {
  double compute = 0;
  double copies = 0;
  double waiting = 0;   ///< Its next piece of work was not ready.
  double overhead = 0;  ///< That work was ready but had not begun, or was being queued or handed over.

  double total() const { return compute + copies + waiting + overhead; }
};

/// A worker, or a stream of a device.
struct Lane {
  DeviceId device;  ///< None for a worker, which may serve several.
  Row row;

  auto operator<=>(const Lane&) const = default;
};

Lane lane_of(const Recording& recording, const Record& record);

/// "worker 1", "gpu:0 (simulated) stream 2"
std::string label_of(const Lane& lane, const DeviceSpecs& devices);

struct LaneTime {
  Lane lane;
  TimeShares time;  ///< It adds up to the step.
};

struct SiteTime {
  double own_us = 0;
  double helped_us = 0;    ///< Given to it by other workers.
  double lead_us = 0;      ///< The overhead before it.
  double critical_us = 0;  ///< Of its own time and that overhead, what lay on the critical path.
};

/// Times are means over `Recording::steps`.
struct Breakdown {
  double step_us = 0;
  std::vector<LaneTime> lanes;  ///< The workers first.
  IdVector<SiteId, SiteTime> sites;
  TimeShares critical_path;  ///< It has no waiting.

  // The least that a step could take, if every CPU kernel split perfectly and nothing else changed.
  double least_with_twice_the_threads_us = 0;
  double least_with_any_threads_us = 0;

  size_t median_step = 0;
  size_t slowest_step = 0;
  std::vector<SiteId> median_path;  ///< The median step's critical path, with each site at its first run.
};

Breakdown break_down(const Recording& recording);

/// The records of one of `Recording::steps`, by start time.
std::vector<const Record*> records_of(const Recording& recording, size_t step);

}  // namespace graphrun
