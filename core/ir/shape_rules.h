// What each primitive takes, and the types of what it gives.
#pragma once

#include <span>
#include <vector>

#include "core/ir/primitive.h"

namespace graphrun {

/// Refuses inputs that do not fit, in words that a user can act on: "cannot multiply [8,16] by [32,4]:
/// 16 is not 32". Sizes are compared, not formulas. Where inputs must agree, the result takes a static
/// dimension if any of them has one there, else the first input's. Every result passes element_count().
std::vector<Type> result_types(const Primitive& primitive, std::span<const Type* const> inputs);

}  // namespace graphrun
