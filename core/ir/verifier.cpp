#include "core/ir/verifier.h"

#include "core/ir/shape_rules.h"

namespace graphrun {
namespace {

void verify_types(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  std::vector<const Type*> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(&graph.type(input));
  const std::vector<Type> types = result_types(node.primitive, inputs);
  GRAPHRUN_ASSERT(types.size() == node.outputs.size());
  for (size_t k = 0; k < types.size(); ++k) {
    GRAPHRUN_ASSERT(graph.values[node.outputs[k]].producer == id);
    GRAPHRUN_ASSERT(graph.type(node.outputs[k]) == types[k]);
  }
}

void verify_access(const Program& program, const Graph& graph, const Node& node, bool partitioned) {
  const auto check = [&](VariableId variable, int64_t first, const Type& type) {
    GRAPHRUN_ASSERT(first * size_of(type.dtype) + type.byte_size() <=
                    program.variables[variable].byte_size());
    GRAPHRUN_ASSERT(!partitioned || program.variables[variable].device == node.device);
  };
  if (const auto* read = node.as<Read>()) check(read->variable, 0, read->type);
  if (const auto* write = node.as<Write>()) check(write->variable, write->first, graph.type(node.inputs[0]));
}

void verify_parameters(const Program& program, const Graph& graph, const Node& owner, bool partitioned) {
  for (const RegionId region : regions_of(owner)) {
    for (const Node& node : program.regions[region].nodes) {
      const auto* input = node.as<Input>();
      if (input == nullptr) continue;
      GRAPHRUN_ASSERT(input->index < std::ssize(owner.inputs));
      const ValueId argument = owner.inputs[input->index];
      GRAPHRUN_ASSERT(graph.type(argument).shape() == input->type.shape());
      GRAPHRUN_ASSERT(!partitioned || graph.producer(argument).device == node.device);
    }
  }
}

}  // namespace

void verify(const Program& program, bool partitioned) {
  for_each_graph(program, [&](const Graph& graph) {
    for (const NodeId id : graph.nodes.ids()) {
      const Node& node = graph.nodes[id];
      GRAPHRUN_ASSERT(node.origin.index() < program.origins.size());
      for (const ValueId input : node.inputs) {
        GRAPHRUN_ASSERT(input.index() < graph.values.size());
        GRAPHRUN_ASSERT((!partitioned || node.is<If, Loop>() || graph.producer(input).device == node.device));
      }
      for_each_predecessor(graph, node, [&](NodeId other) { GRAPHRUN_ASSERT(other < id); });
      verify_types(graph, id);
      verify_access(program, graph, node, partitioned);
      verify_parameters(program, graph, node, partitioned);
    }
    for (const ValueId result : graph.results) GRAPHRUN_ASSERT(result.index() < graph.values.size());
  });
}

}  // namespace graphrun
