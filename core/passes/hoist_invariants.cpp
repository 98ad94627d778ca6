#include <algorithm>
#include <map>

#include "core/ir/rewriter.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

class InvariantHoister {
 public:
  InvariantHoister(Graph& body, Node& loop, Graph& outer) : body_(body), loop_(loop), outer_(outer) {}

  void run() {
    Rewriter rewriter(body_);
    IdVector<ValueId, ValueId> outside(body_.values.size());
    for (const NodeId id : body_.nodes.ids()) {
      const Node& old = body_.nodes[id];
      Node node = rewriter.translate(id);
      if (const auto* input = old.as<Input>()) outside[old.outputs[0]] = loop_.inputs[input->index];
      if (old.is<View>() && old.after.empty() && outside[old.inputs[0]]) {
        outside[old.outputs[0]] =
            add_outside(old.primitive, outside[old.inputs[0]], old, body_.values[old.outputs[0]].label);
      }
      for (size_t k = 0; k < old.inputs.size() && !old.is<If, Loop>(); ++k) {
        const ValueId invariant = outside[old.inputs[k]];
        if (invariant && body_.producer(old.inputs[k]).device != old.device)
          node.inputs[k] = parameter(invariant, old, rewriter.graph());
      }
      rewriter.replace(id, std::move(node));
    }
    body_ = rewriter.finish();
    remove_dead_nodes(body_);
  }

 private:
  ValueId add_outside(Primitive view, ValueId input, const Node& like, Label label) {
    const NodeId id = outer_.add(
        {.primitive = std::move(view), .inputs = {input}, .origin = like.origin, .device = like.device});
    outer_.values[outer_.nodes[id].outputs[0]].label = label;
    return outer_.nodes[id].outputs[0];
  }

  /// Returns a new parameter of the body that holds `invariant`, brought to `user`'s device before the loop.
  ValueId parameter(ValueId invariant, const Node& user, Graph& body) {
    ValueId& value = parameters_[{invariant, user.device}];
    if (value) return value;
    const Type type = outer_.type(invariant);
    const Label label = outer_.values[invariant].label;
    const Input input{static_cast<int>(loop_.inputs.size()), type};
    loop_.inputs.push_back(add_outside(View{Reshape{type.dims}}, invariant, user, label));
    value = body
                .nodes[body.add(
                    {.primitive = input, .origin = outer_.producer(invariant).origin, .device = user.device})]
                .outputs[0];
    body.values[value].label = label;
    return value;
  }

  Graph& body_;
  Node& loop_;
  Graph& outer_;
  std::map<std::pair<ValueId, DeviceId>, ValueId> parameters_;
};

void hoist_out_of_loops(Program& program, Graph& graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Loop>)) return;
  Rewriter rewriter(graph);
  for (const NodeId id : graph.nodes.ids()) {
    Node node = rewriter.translate(id);
    if (const auto* loop = node.as<Loop>())
      InvariantHoister(program.regions[loop->body], node, rewriter.graph()).run();
    rewriter.replace(id, std::move(node));
  }
  graph = rewriter.finish();
  remove_dead_nodes(graph);
}

}  // namespace

void hoist_invariants(Program& program) {
  for_each_graph(program, [&](Graph& graph) { hoist_out_of_loops(program, graph); });
}

}  // namespace graphrun
