// Lists the settings that are worth timing for a workload.
#pragma once

#include "core/planner/tuning.h"
#include "core/workload/workload.h"

namespace graphrun {

/// Returns, for each of the `policies` that gives a different placement, the thread and stream counts that
/// its plan can use. A count that `options` gives is kept. The first candidate is the first policy untuned,
/// and the most promising come next. `streams` is 0 where no stream is used.
std::vector<Settings> list_candidates(Workload& workload, const Machine& machine, const PlanOptions& options,
                                      std::span<const PlacementPolicy> policies);

}  // namespace graphrun
