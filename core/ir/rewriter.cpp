#include "core/ir/rewriter.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace graphrun {

Rewriter::Rewriter(const Graph& from) : from_(from), values_(from.values.size()), nodes_(from.nodes.size()) {
  to_.nodes.reserve(from.nodes.size());
  to_.values.reserve(from.values.size());
}

Node Rewriter::translate(NodeId old) const {
  Node node = from_.nodes[old];
  for (ValueId& input : node.inputs) input = values_[input];
  for (NodeId& before : node.after) before = nodes_[before];
  std::erase(node.after, NodeId());
  return node;
}

NodeId Rewriter::replace(NodeId old, Node node) {
  const NodeId id = to_.add(std::move(node));
  nodes_[old] = id;
  const std::vector<ValueId>& outputs = from_.nodes[old].outputs;
  for (size_t k = 0; k < outputs.size(); ++k) redirect(outputs[k], to_.nodes[id].outputs[k]);
  return id;
}

void Rewriter::redirect(ValueId old, ValueId value) {
  values_[old] = value;
  Label& label = to_.values[value].label;
  if (!label.origin) label = from_.values[old].label;
  NodeId& node = nodes_[from_.values[old].producer];
  if (!node) node = to_.values[value].producer;
}

ValueId Rewriter::emit(Primitive primitive, std::vector<ValueId> inputs, const Node& like) {
  Node node{.primitive = std::move(primitive),
            .inputs = std::move(inputs),
            .origin = like.origin,
            .device = like.device};
  return to_.nodes[to_.add(std::move(node))].outputs[0];
}

Graph Rewriter::finish() {
  if (to_.results.empty()) {
    for (const ValueId result : from_.results) to_.results.push_back(values_[result]);
  }
  for (const NodeId target : from_.targets) {
    if (nodes_[target]) to_.targets.push_back(nodes_[target]);
  }
  return std::move(to_);
}

Fused copy_primitive(const Type& type) {
  return {.space = type.dims,
          .steps = {{.kind = Step::Kind::load, .dtype = type.dtype}},
          .results = {{0, type.dims}}};
}

void remove_dead_nodes(Graph& graph) {
  IdVector<NodeId, bool> live(graph.nodes.size());
  for (const ValueId result : graph.results) live[graph.values[result].producer] = true;
  for (const NodeId target : graph.targets) live[target] = true;
  for (const NodeId id : std::views::reverse(graph.nodes.ids())) {
    if (graph.nodes[id].is<Write, If, Loop, Send>()) live[id] = true;
    if (live[id]) for_each_predecessor(graph, graph.nodes[id], [&](NodeId other) { live[other] = true; });
  }
  if (std::ranges::find(live, false) == live.end()) return;
  Rewriter rewriter(graph);
  for (const NodeId id : graph.nodes.ids()) {
    if (live[id]) rewriter.copy(id);
  }
  graph = rewriter.finish();
}

}  // namespace graphrun
