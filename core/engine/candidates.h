// The settings that are worth timing for a workload.
#pragma once

#include "core/engine/tuning.h"
#include "core/engine/workload.h"

namespace graphrun {

/// For each of the `policies` that places the nodes in a way of its own, the counts that its plan can use. A
/// count that `options` gives is kept. The first is what the first policy runs with untuned, and the rest are
/// in order of promise. `streams` is 0 where no stream is used.
std::vector<Settings> list_candidates(Workload& workload, const Machine& machine, const PlanOptions& options,
                                      std::span<const PlacementPolicy> policies);

}  // namespace graphrun
