// Finds out what a graph's kernels cost, by running it with nothing overlapping.
#pragma once

#include <memory>

#include "core/planner/options.h"
#include "core/workload/workload.h"

namespace graphrun {

struct MeasuringOptions {
  /// If set, the graph runs on each model of device, as with `--device`; if not, as the options place it.
  bool on_each_model = false;
  bool many_threads = true;  ///< Time the CPU's kernels on all its threads too, not only on one.
  bool flush_denormals = false;
  double timeout_s = 10;                      ///< The limit applies to each step.
  std::optional<Clock::time_point> deadline;  ///< The runs are shortened to end by then, or given up.
};

/// The measuring runs use variables of their own. A run that fails or is too slow gives a warning, and the
/// costs of its kernels are then estimated.
std::shared_ptr<const MeasuredCosts> measure_costs(Workload& workload, const Machine& machine,
                                                   const PlanOptions& options, const MeasuringOptions& how,
                                                   DecisionLog& log);

/// Says whether a run measures its costs when no flag decides. Measurements vary, and the plan with them, so
/// a deterministic run does not.
bool worth_measuring(const Machine& machine, const PlanOptions& options);

/// Times the graph's kernels on `here`, for the plans that will be made for `target`. If `target` was read
/// from the machine file `file`, only the models of device that both machines have are timed.
void measure_machine(Machine& target, std::string_view file, Machine here, Workload& workload,
                     const PlanOptions& options, MeasuringOptions how, DecisionLog& log);

}  // namespace graphrun
