// Queries about which nodes use which bytes, once layouts are chosen.
#pragma once

#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

/// Returns, for each value that owns bytes, the nodes that read them, directly or through views, in order and
/// once each. A Send's input is read until its Recv ends, so the Recv is listed too.
IdVector<ValueId, std::vector<NodeId>> readers_of_bytes(const Graph& graph);

/// Returns, for each value that owns bytes, whether a result of the graph lies in them.
IdVector<ValueId, bool> holds_result(const Graph& graph);

}  // namespace graphrun
