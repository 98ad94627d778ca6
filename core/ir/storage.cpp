#include "core/ir/storage.h"

#include <unordered_map>

namespace graphrun {

IdVector<ValueId, std::vector<NodeId>> readers_of_bytes(const Graph& graph) {
  IdVector<ValueId, std::vector<NodeId>> readers(graph.values.size());
  const auto note = [&](ValueId value, NodeId reader) {
    std::vector<NodeId>& list = readers[graph.values[value].layout.base];
    if (list.empty() || list.back() != reader) list.push_back(reader);
  };
  std::unordered_map<TransferId, ValueId> offered;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (node.is<View>()) continue;
    for (const ValueId input : node.inputs) note(input, id);
    if (const auto* send = node.as<Send>(); send != nullptr && !node.inputs.empty())
      offered[send->transfer] = node.inputs[0];
    if (const auto* recv = node.as<Recv>(); recv != nullptr && recv->type)
      note(offered.at(recv->transfer), id);
  }
  return readers;
}

IdVector<ValueId, bool> holds_result(const Graph& graph) {
  IdVector<ValueId, bool> holds(graph.values.size());
  for (const ValueId result : graph.results) holds[graph.values[result].layout.base] = true;
  return holds;
}

}  // namespace graphrun
