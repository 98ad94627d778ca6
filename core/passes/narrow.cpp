// Lowering widens the operands of every 16-bit MatMul and Conv. A GPU multiplies them as they are, several
// times faster, and still adds in float32. Their products are exact in float32, so nothing is lost.
#include <algorithm>
#include <map>

#include "core/ir/rewriter.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

class Narrower {
 public:
  Narrower(const Graph& graph, const PassContext& context)
      : from_(graph), context_(context), rewriter_(graph) {}

  Graph run() {
    for (const NodeId id : from_.nodes.ids()) {
      const Node& old = from_.nodes[id];
      Node node = rewriter_.translate(id);
      if (const std::optional<DType> half = narrow_type(old)) {
        for (size_t k = 0; k < 2; ++k) node.inputs[k] = narrowed(old.inputs[k], *half, node);
        context_.log.note(old.origin, "narrowed", "half-factors",
                          "it multiplies {} as it is, and adds in float32", name_of(*half));
      }
      rewriter_.replace(id, std::move(node));
    }
    Graph graph = rewriter_.finish();
    remove_dead_nodes(graph);
    return graph;
  }

 private:
  /// Returns the 16-bit value that `factor` is a widened view of, if there is one.
  ValueId widened_from(ValueId factor) const {
    const Node& source = from_.producer(view_source(from_, factor));
    const auto* map = source.as<Map>();
    const bool widens =
        map != nullptr && map->function == Function::cast && is_half(from_.type(source.inputs[0]).dtype);
    // A Cast that the user wrote stays, since it may be pinned.
    return widens && !from_.values[source.outputs[0]].label.origin ? source.inputs[0] : ValueId();
  }

  /// Undoes the widening of weights by constant folding. Returns a null tensor if that would change them.
  const Tensor& narrow_constant(const Tensor& wide, DType half) {
    const auto [entry, is_new] = constants_.try_emplace({wide.identity(), half});
    if (is_new) entry->second = wide.cast(half);
    if (is_new && !identical(entry->second.cast(DType::float32), wide)) entry->second = {};
    return entry->second;
  }

  std::optional<DType> narrow_type(const Node& node) {
    if (!node.is<MatMul, Conv>() || !context_.devices[node.device].half_matmuls) return std::nullopt;
    const ValueId left = widened_from(node.inputs[0]);
    const ValueId known = left ? left : widened_from(node.inputs[1]);
    if (!known || from_.type(node.inputs[0]).dtype != DType::float32) return std::nullopt;
    const DType half = from_.type(known).dtype;
    const auto is_exact = [&](ValueId factor) {
      if (const ValueId source = widened_from(factor)) return from_.type(source).dtype == half;
      const Constant* constant = constant_behind(from_, factor);
      return constant != nullptr && !constant->formulas && narrow_constant(constant->value, half);
    };
    return std::ranges::all_of(node.inputs, is_exact) ? std::optional(half) : std::nullopt;
  }

  /// Repeats the views of `factor` on its 16-bit source. `user` takes over the skipped nodes' control edges.
  ValueId narrowed(ValueId factor, DType half, Node& user) {
    std::vector<const Node*> path = {&from_.producer(factor)};
    while (path.back()->is<View>()) path.push_back(&from_.producer(path.back()->inputs[0]));
    for (const Node* skipped : path) {
      for (const NodeId before : skipped->after) user.after.push_back(rewriter_[before]);
    }
    const Node& source = *path.back();
    ValueId value = rewriter_[source.is<Constant>() ? source.outputs[0] : source.inputs[0]];
    if (const auto* constant = source.as<Constant>()) {
      const Tensor narrow = narrow_constant(constant->value, half).reshaped(constant->value.shape());
      value = rewriter_.emit(Constant{narrow}, {}, source);
    }
    for (path.pop_back(); !path.empty(); path.pop_back())
      value = rewriter_.emit(path.back()->primitive, {value}, *path.back());
    return value;
  }

  const Graph& from_;
  const PassContext& context_;
  Rewriter rewriter_;
  std::map<std::pair<const void*, DType>, Tensor> constants_;
};

}  // namespace

void narrow_matmuls(Program& program, const PassContext& context) {
  if (std::ranges::none_of(context.devices, &DeviceSpec::half_matmuls)) return;
  for_each_graph(program, [&](Graph& graph) { graph = Narrower(graph, context).run(); });
}

}  // namespace graphrun
