// A traversal is the order in which a cluster's positions are visited.
#pragma once

#include <vector>

#include "core/ir/axis_split.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {

struct Traversal {
  std::vector<Walk> walks;  ///< Each buffer's walk in this order; set only if it is loaded or stored.
  AxisSplit split;          ///< The positions in this order, split at the tail's axes if there is a tail.
};

/// Chooses the memory order of the first result, or that of the data if the cluster has a tail, wherever that
/// order gives the same results as row-major order does.
Traversal choose_traversal(const Fused& fused, const KernelRequest& request);

}  // namespace graphrun::cpu
