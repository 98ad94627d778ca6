// The reference implementation of each primitive, simple and single-threaded. It folds constants, and tests
// compare the devices with it.
#pragma once

#include <span>
#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

/// Evaluates a pure primitive, a Random, or a Delay (without waiting). Throws what a kernel would, for
/// example on a bad index.
std::vector<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> inputs);

/// Evaluates a pure primitive on constants, keeping track of the elements that came from symbolic dimensions.
/// Primitives that only move elements move their formulas; integer casts keep them; add, sub, mul and div
/// follow Dim; select follows its choice; comparisons give static results; and for the rest, an element is
/// Dim::derived from what it was made of.
std::vector<Constant> fold(const Primitive& primitive, std::span<const Constant> inputs);

/// Evaluates a graph on its parameters. Each node must be an Input or a primitive that evaluate() takes.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> parameters);

}  // namespace graphrun
