// Times candidate settings against each other on a workload.
#pragma once

#include "core/measure/race.h"
#include "core/planner/tuning.h"
#include "core/session/session.h"

namespace graphrun {

struct Tried {
  Settings settings;
  Standing standing;
  std::string problem;  ///< The reason, if the candidate failed.
};

struct Search {
  std::vector<Tried> tried;  ///< One for each candidate, in order.
  size_t best = 0;
  Plan plan;  ///< A plan with the best placement. `traffic` is what it sent and computed in a step.
  Traffic traffic;
};

/// The budget counts from `start`. Only the first candidate's errors are thrown, and only its warnings are
/// logged; any other candidate just fails. `progress` is told the fraction of the budget that is spent.
Search tune(Workload& workload, const Machine& machine, const PlanOptions& options,
            const RunOptions& run_options, std::span<const Settings> candidates, Clock::time_point start,
            double budget_s, DecisionLog& log, const std::function<void(double)>& progress);

}  // namespace graphrun
