// The plain meaning of each primitive: one thread, no tricks. It folds constants, and is what tests
// hold the devices to.
#pragma once

#include <span>
#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

/// For the pure primitives, Random and Delay, which does not wait. Throws what a kernel would, such as
/// a bad index.
std::vector<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> inputs);

/// The same for a pure primitive on constants, keeping track of the elements that came from symbolic
/// dimensions. Primitives that only move elements move their formulas; integer casts keep them; add,
/// sub, mul and div follow Dim; select follows its choice; comparisons give static results; and for
/// the rest, an element is Dim::derived from what it was made of.
std::vector<Constant> fold(const Primitive& primitive, std::span<const Constant> inputs);

/// The results of a graph of what evaluate() takes, given its parameters.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> parameters);

}  // namespace graphrun
