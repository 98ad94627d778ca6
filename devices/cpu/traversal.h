// The order in which a cluster's positions are visited.
#pragma once

#include <vector>

#include "core/ir/axis_split.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {

struct Traversal {
  std::vector<Walk> walks;  ///< For each buffer, in that order. Only those loaded or stored are set.
  AxisSplit split;          ///< The positions in that order, around the tail's axes if there is a tail.
};

/// The memory order of the first result, or with a tail that of the data, wherever that gives the same
/// results as row-major order does.
Traversal choose_traversal(const Fused& fused, const KernelRequest& request);

}  // namespace graphrun::cpu
