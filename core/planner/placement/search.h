// Searches, for `--placement=auto`, for the placement with the quickest predicted step that fits in memory.
#pragma once

#include "core/base/parallel.h"
#include "core/cost/cost.h"
#include "core/planner/options.h"

namespace graphrun {

/// An outcome is the result of planning with some choices.
struct Outcome {
  int64_t excess_bytes = 0;  ///< How much more memory the plan needs than there is.
  double step_us = 0;
};

/// Plans with the choices, and passes the outcome to the callback, which returns whether that outcome is the
/// best so far.
using TryOut = FunctionRef<void(const PlacementChoices&, FunctionRef<bool(Outcome)>)>;

/// `program` is about to be placed. The search does an amount of work that depends on the program alone, so
/// the same costs always give the same choices.
PlacementChoices search_placement(const Program& program, const PassContext& context, const Machine& machine,
                                  const Concurrency& counts, const CostTable& costs, TryOut try_out);

}  // namespace graphrun
