// Timing warms a session up, and then runs and times its steps one after another.
#pragma once

#include "core/session/session.h"
#include "core/trace/statistics.h"

namespace graphrun {

/// These say how many steps to run. Timing goes on until both `steps` and `duration_s` are met.
struct StepCounts {
  std::optional<int64_t> warmup = 0;  ///< With no count, the warm-up lasts until the times are steady.
  int64_t steps = 1;
  double duration_s = 0;
  double patience_s = 0;  ///< If this is not 0, `steps` is given up after this long.
};

struct Measurement {
  int64_t warmup = 0;
  Latencies latencies;
  int peak_overlap = 0;    ///< At most this many nodes ran on the CPU at one moment.
  bool replanned = false;  ///< Times measured in the warm-up changed the tasks.
  Outputs last_step;
};

/// The callback is told whether the steps are the warm-up's, and how far they have got, from 0 to 1.
using TimingProgress = std::function<void(bool warming_up, double fraction)>;

/// Warms up, resets the variables and the random state, and then times steps on the workload's own inputs.
/// `recorder`, if there is one, sees the timed steps. Nothing else may be using the session.
Measurement time_steps(Session& session, const StepCounts& counts, Recorder* recorder = nullptr,
                       const TimingProgress& progress = {});

}  // namespace graphrun
