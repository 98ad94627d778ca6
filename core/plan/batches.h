// Groups a GPU's tasks into batches, which it records once and replays with one call.
#pragma once

#include "core/plan/plan.h"

namespace graphrun {

/// The segment's schedule, with each batch as one task. It only adds to the order of the tasks, so the
/// memory plan stays right.
Schedule form_batches(const Plan& plan, RegionId region, DecisionLog& log);

}  // namespace graphrun
