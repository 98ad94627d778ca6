// Merges a GPU's tasks into captured graphs (CUDA graphs), which it records once and replays with one call.
#pragma once

#include "core/plan/plan.h"

namespace graphrun {

/// Returns the segment's schedule, with each captured graph as one task. It only adds constraints to the
/// order of the tasks, so the memory plan stays right.
Schedule form_captured_graphs(const Plan& plan, RegionId region, DecisionLog& log);

}  // namespace graphrun
