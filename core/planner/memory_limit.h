// Checks a plan against the memory of its devices and hosts, and against --memory-limit.
#pragma once

#include <optional>
#include <string>

#include "core/plan/plan.h"
#include "core/planner/options.h"

namespace graphrun {

/// Returns the total by which the plan exceeds the bounds on memory.
int64_t excess_bytes(const Plan& plan, const Machine& machine, const PlanOptions& options);

/// Explains why the plan does not fit in memory, and lists its largest values. Returns nothing if it fits.
std::optional<std::string> memory_objection(const Plan& plan, const Machine& machine,
                                            const PlanOptions& options);

}  // namespace graphrun
