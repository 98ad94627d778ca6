// How long a plan's step will take: its tasks, with their costs, put through the simulator.
#pragma once

#include "core/cost/hardware.h"
#include "core/cost/simulator.h"
#include "core/plan/plan.h"

namespace graphrun {

struct Prediction {
  double step_us = 0;
  /// Here each kernel has its best number of threads, and nothing waits for a thread, a stream or a link.
  double critical_path_us = 0;
  /// No schedule beats this: the critical path, or the work per core of the busiest host or GPU.
  double lower_bound_us = 0;
  IdVector<DeviceId, double> work_us;  ///< This sums each device's kernels, on one thread or stream.
  double transfer_us = 0;              ///< This sums the transfers, though they may overlap.
};

/// Predicts one step of the plan. Each rank is a host with a `pool` of its own. Unless `costs` has measured
/// them, a loop counts as one iteration, and a branch as its longer side.
Prediction predict(const Plan& plan, const CostTable& costs, const Hardware& hardware,
                   const SimulatedPool& pool);

/// Returns the simulator's jobs for a segment, one for each task. Each node that has several threads is a
/// simulated kernel of its own.
std::vector<SimulatedJob> jobs_of(const Plan& plan, RegionId region, const CostTable& costs,
                                  const Hardware& hardware, const SimulatedPool& pool);

}  // namespace graphrun
