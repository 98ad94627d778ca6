// Writes a cluster of primitives as one Fused node.
#pragma once

#include <span>
#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

struct FusedNode {
  Node node;                     ///< Its inputs and control edges are still the old graph's.
  std::vector<ValueId> results;  ///< Each of the node's outputs replaces one of these old values.
};

/// `members` is in order, and may hold Reshapes, which change nothing inside a cluster. `stored` lists
/// the values that the rest of the graph needs; none of them is a Reshape's.
FusedNode fuse_cluster(const Graph& graph, std::span<const NodeId> members, std::vector<ValueId> stored);

}  // namespace graphrun
