// Where the time of a step goes: on each thread and stream, and along the critical path.
#pragma once

#include <span>
#include <vector>

#include "core/trace/recorder.h"

namespace graphrun {

/// All the times are in microseconds.
struct TimeShares {
  double compute = 0;
  double copies = 0;
  double waiting = 0;   ///< The lane's next piece of work was not ready.
  double overhead = 0;  ///< That work was ready but had not begun, or was being queued or handed over.

  double total() const { return compute + copies + waiting + overhead; }
};

/// A worker, or a stream of a device.
struct Lane {
  DeviceId device;  ///< It is null for a worker, which may serve several devices.
  Row row;

  auto operator<=>(const Lane&) const = default;
};

Lane lane_of(const Recording& recording, const Record& record);

/// Returns a label such as "worker 1" or "gpu:0 (simulated) stream 2".
std::string label_of(const Lane& lane, const DeviceSpecs& devices);

struct LaneTime {
  Lane lane;
  TimeShares time;  ///< The shares add up to the step's time.
};

struct SiteTime {
  double own_us = 0;
  double helped_us = 0;    ///< Other workers spent this long helping with the site.
  double lead_us = 0;      ///< This much overhead came before the site.
  double critical_us = 0;  ///< This much of `own_us` and `lead_us` lay on the critical path.
};

/// Times are means over `Recording::steps`.
struct Breakdown {
  double step_us = 0;
  std::vector<LaneTime> lanes;  ///< The workers come first.
  IdVector<SiteId, SiteTime> sites;
  TimeShares critical_path;  ///< Its `waiting` is always 0.

  // These bound a step's time from below, if every CPU kernel split perfectly and nothing else changed.
  double least_with_twice_the_threads_us = 0;
  double least_with_any_threads_us = 0;

  size_t median_step = 0;
  size_t slowest_step = 0;
  std::vector<SiteId> median_path;  ///< This is the median step's critical path, with each site once.
};

Breakdown break_down(const Recording& recording);

/// Returns the records of one of `Recording::steps`, sorted by start time.
std::vector<const Record*> records_of(const Recording& recording, size_t step);

}  // namespace graphrun
