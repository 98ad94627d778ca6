// Sets each kernel's threads from how wide the graph is around it.
#pragma once

#include "core/base/parallel.h"
#include "core/plan/plan.h"

namespace graphrun {

/// Idle workers join whichever kernel has a seat, so a short branch can hold the cores that a long one needs;
/// and a kernel wastes less on fewer threads. So each task's kernels get threads in proportion to its share
/// of the work that may run beside it, if `step_us` then predicts a quicker step. The plan has been scheduled
/// with these options and costs.
void share_threads(Plan& plan, const ScheduleOptions& options, const CostTable& costs,
                   FunctionRef<double(const CostTable&)> step_us, DecisionLog& log);

}  // namespace graphrun
