// A CPU has no arithmetic on 16-bit floats, so each 16-bit operator widens its inputs and rounds its result.
// In a network, those casts take longer than the products, and hide the patterns that fusion looks for. This
// pass gives each 16-bit value a float32 twin, and lets arithmetic use the twins. What is left of the 16-bit
// values is what the graph returns, stores, compares or rounds to whole numbers.
#include <algorithm>

#include "core/ir/rewriter.h"
#include "core/passes/half_weights.h"
#include "core/passes/precision.h"

namespace graphrun {
namespace {

bool applies(const Node& node, Function function) {
  return node.is<Map>() && node.as<Map>()->function == function;
}

bool widens_half(const Graph& graph, const Node& node) {
  return applies(node, Function::cast) && node.as<Map>()->result == DType::float32 &&
         is_half(graph.type(node.inputs[0]).dtype);
}

/// Returns whether the node multiplies a 16-bit value by large weights, as a network's layer does.
bool is_half_layer(const Graph& graph, const Node& node) {
  if (!node.is<MatMul, Conv>()) return false;
  const Constant* weights = constant_behind(graph, node.inputs[1]);
  return weights != nullptr && weights->value.count() >= least_large_weights &&
         widens_half(graph, graph.producer(view_source(graph, node.inputs[0])));
}

/// A function that jumps would turn a difference in the last bit into a large one.
bool is_continuous(Function function) {
  using enum Function;
  return std::ranges::count(std::array{floor, ceil, round, sign, rem, bit_cast}, function) == 0;
}

class Widener {
 public:
  Widener(const Program& program, const Graph& graph, DecisionLog& log)
      : program_(program), from_(graph), log_(log), rewriter_(graph), twins_(graph.values.size()) {}

  Graph run() {
    for (const NodeId id : from_.nodes.ids()) {
      const Node& node = from_.nodes[id];
      if (!node.after.empty() || program_.origins[node.origin].expensive || node.outputs.size() != 1) {
        rewriter_.copy(id);
      } else if (widens_half(from_, node) && twins_[node.inputs[0]].value) {
        rewriter_.redirect(node.outputs[0], twins_[node.inputs[0]].value);
      } else if (is_half(from_.type(node.outputs[0]).dtype)) {
        add_with_twin(id);
      } else {
        rewriter_.copy(id);
      }
    }
    Graph graph = rewriter_.finish();
    remove_dead_nodes(graph);
    return graph;
  }

 private:
  struct Twin {
    ValueId value;
    bool is_free = false;  ///< The twin is there anyway. If not, it is a cast of the 16-bit value.
  };

  void add_with_twin(NodeId id) {
    const Node& node = from_.nodes[id];
    const ValueId result = node.outputs[0];
    if (can_compute_wide(node)) {
      twins_[result] = {add_wide(id), true};
      rewriter_.redirect(result, rewriter_.emit(Map{Function::cast, from_.type(result).dtype},
                                                {twins_[result].value}, node));
    } else {
      rewriter_.copy(id);
      twins_[result] = twin_of_copy(id);
    }
    if (twins_[result].is_free && !node.is<Constant, View>() && from_.values[result].label.origin) {
      log_.note(node.origin, "widened", "float32-values",
                "arithmetic takes its result in float32, without rounding it to {}",
                name_of(from_.type(result).dtype));
    }
  }

  bool can_compute_wide(const Node& node) const {
    if (node.is<Concat>())
      return std::ranges::all_of(node.inputs, [&](ValueId input) { return twins_[input].is_free; });
    return node.is<Map>() && !applies(node, Function::cast) && is_continuous(node.as<Map>()->function);
  }

  /// Returns the twin of a node that stays as it is, or none if only a cast of its result can be one.
  Twin twin_of_copy(NodeId id) {
    const Node& node = from_.nodes[id];
    if (const auto* constant = node.as<Constant>()) {
      if (constant->formulas || constant->value.count() >= least_large_weights) return {};
      const Tensor wide = constant->value.cast(DType::float32).reshaped(constant->value.shape());
      return {rewriter_.emit(Constant{wide}, {}, node), true};
    }
    if (const auto* view = node.as<View>()) {
      // A slice is widened after it is cut. A broadcast is widened before it is repeated.
      const bool is_free = twins_[node.inputs[0]].is_free;
      const bool follows = is_free || std::holds_alternative<Broadcast>(view->how);
      return follows ? Twin{add_wide(id), is_free} : Twin{};
    }
    // A Cast that the user wrote asks for its rounding.
    const std::string& op = program_.origins[node.origin].op;
    const bool rounds_own_result = applies(node, Function::cast) && !op.ends_with("Cast") &&
                                   op != "CastLike" && from_.type(node.inputs[0]).dtype == DType::float32;
    return rounds_own_result ? Twin{rewriter_[node.inputs[0]], true} : Twin{};
  }

  /// Adds the node again, on the twins of its 16-bit inputs.
  ValueId add_wide(NodeId id) {
    const Node& old = from_.nodes[id];
    Node node = rewriter_.translate(id);
    if (auto* map = std::get_if<Map>(&node.primitive)) map->result = DType::float32;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      if (!is_half(from_.type(old.inputs[k]).dtype)) continue;
      ValueId& twin = twins_[old.inputs[k]].value;
      if (!twin) twin = rewriter_.emit(Map{Function::cast, DType::float32}, {node.inputs[k]}, old);
      node.inputs[k] = twin;
    }
    Graph& graph = rewriter_.graph();
    return graph.nodes[graph.add(std::move(node))].outputs[0];
  }

  const Program& program_;
  const Graph& from_;
  DecisionLog& log_;
  Rewriter rewriter_;
  IdVector<ValueId, Twin> twins_;
};

}  // namespace

bool widen_half_values(Program& program, const PassContext& context) {
  // The casts that --precision adds must stay.
  if (context.precision != nullptr && context.precision->rounds()) return false;
  bool changed = false;
  for_each_graph(program, [&](Graph& graph) {
    const auto on_cpu = [&](const Node& node) {
      return context.devices[node.device].block_weights && !context.devices[node.device].half_matmuls;
    };
    const auto is_layer = [&](const Node& node) { return is_half_layer(graph, node); };
    if (std::ranges::none_of(graph.nodes, is_layer) || !std::ranges::all_of(graph.nodes, on_cpu)) return;
    graph = Widener(program, graph, context.log).run();
    changed = true;
  });
  return changed;
}

}  // namespace graphrun
