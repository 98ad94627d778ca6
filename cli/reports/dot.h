// Draws a plan for Graphviz: a box for each device, one inside it for each fused kernel, and a bold arrow
// from each Send to its Recv.
#pragma once

#include <string>

#include "core/model/outline.h"
#include "core/plan/plan.h"

namespace graphrun::cli {

std::string to_dot(const Outline& outline, const Plan& plan);

}  // namespace graphrun::cli
