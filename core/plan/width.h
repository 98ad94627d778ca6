// Sets each kernel's threads from how wide the graph is around it.
#pragma once

#include "core/cost/hardware.h"
#include "core/cost/simulator.h"
#include "core/plan/plan.h"

namespace graphrun {

/// Gives kernels more threads where measurements say that they gain, and then fewer where branches compete
/// for them. The plan must have been scheduled with these options and costs. Unless `thorough`, the search
/// runs only a few simulations.
void share_threads(Plan& plan, const ScheduleOptions& options, const CostTable& costs,
                   const Hardware& hardware, const SimulatedPool& pool, bool thorough, DecisionLog& log);

}  // namespace graphrun
