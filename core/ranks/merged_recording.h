// One recording made of all the ranks', by rank 0's clock.
#pragma once

#include "core/exec/ranks.h"
#include "core/trace/recorder.h"

namespace graphrun {

/// What to add to a rank's clock to get rank 0's, as it was at one moment.
struct ClockOffset {
  Clock::time_point at;
  Clock::duration offset{};
};

/// Measures the offset by round trips to rank 0. Every rank calls it.
ClockOffset measure_clock(Ranks& ranks);

/// A rank's `time` by rank 0's clock, if the two drifted evenly between the measurements.
Clock::time_point aligned(Clock::time_point time, const ClockOffset& before, const ClockOffset& after);

/// Every rank calls it, with what it recorded since `before`, and rank 0 gets the whole. The ranks' workers
/// are numbered on from each other.
Recording merge_recordings(Ranks& ranks, Recording own, const DeviceSpecs& devices,
                           const ClockOffset& before);

}  // namespace graphrun
