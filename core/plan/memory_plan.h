// Places values in one arena for each device. Two values share bytes only if the schedule orders the last use
// of one before the first write of the other.
#pragma once

#include "core/plan/plan.h"

namespace graphrun {

/// The segment must be scheduled, and the memory of the regions inside it planned.
MemoryPlan plan_memory(const Plan& plan, RegionId region, DecisionLog& log);

}  // namespace graphrun
