// The one planner, which every command uses: a lowered program in, a plan out.
#pragma once

#include <string_view>
#include <vector>

#include "core/plan/prediction.h"
#include "core/planner/options.h"

namespace graphrun {

struct PassInfo {
  std::string_view name;
  int level = 0;  ///< The least -O at which it rewrites. One above 0 can be disabled.
};

/// In order, with "schedule" and "memory", which make the plan of the final program.
std::vector<PassInfo> list_passes();

/// `whole_program` is false for one stage of several. The stages share what they fold through `weights`.
Plan make_plan(Program program, bool whole_program, const Machine& machine, const PlanOptions& options,
               const CostTable& costs, DecisionLog& log, FoldedWeights* weights = nullptr);

/// The last part of make_plan(). It may be done again, with better costs.
void schedule_for(Plan& plan, const Machine& machine, const PlanOptions& options, const CostTable& costs,
                  DecisionLog& log);

/// A step of the plan, simulated with the threads that these options would give it on this machine.
Prediction predict(const Plan& plan, const Machine& machine, const PlanOptions& options,
                   const CostTable& costs);

ScheduleOptions schedule_options(const Machine& machine, const PlanOptions& options);

}  // namespace graphrun
