#include "core/passes/collectives.h"

#include <algorithm>
#include <map>

#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// Below this many elements, a second round of transfers costs more than it saves.
constexpr int64_t least_scattered = 4096;

Graph expand(const Graph& graph, DecisionLog& log) {
  std::map<std::vector<ValueId>, std::map<NodeId, const Node*>> groups;
  for (const NodeId id : graph.nodes.ids()) {
    if (graph.nodes[id].is<AllReduce>()) groups[graph.nodes[id].inputs][id] = &graph.nodes[id];
  }
  std::map<std::vector<ValueId>, std::vector<ValueId>> shards;
  Rewriter rewriter(graph);
  for (const NodeId id : graph.nodes.ids()) {
    const Node& old = graph.nodes[id];
    Node node = rewriter.translate(id);
    const auto* how = old.as<AllReduce>();
    if (how == nullptr) {
      rewriter.replace(id, std::move(node));
      continue;
    }
    const Type& type = graph.type(old.outputs[0]);
    const auto& group = groups[old.inputs];
    const auto is_alike = [&](const auto& peer) {
      return peer.second->origin != old.origin || peer.first == id;
    };
    const bool scatters = node.inputs.size() > 2 && group.size() == node.inputs.size() &&
                          !any_symbolic(type.dims) && type.count() >= least_scattered &&
                          std::ranges::all_of(group, is_alike) &&
                          std::ranges::all_of(group, [&](const auto& peer) {
                            const AllReduce& other = *peer.second->template as<AllReduce>();
                            return other.combiner == how->combiner && other.mean == how->mean;
                          });
    ValueId result;
    if (scatters) {
      std::vector<ValueId>& parts = shards[old.inputs];
      for (auto peer = std::next(group.begin(), std::ssize(parts)); peer != group.end(); ++peer) {
        parts.push_back(
            emit_combined_shard(rewriter, *how, node.inputs, static_cast<int>(parts.size()), *peer->second));
      }
      result = emit_gathered(rewriter, parts, type.dims, old);
      log.note(old.origin, "expanded", "reduce-scatter",
               "each replica combines one part, and gathers the others");
    } else {
      result = emit_combination(rewriter, *how, node.inputs, old);
      log.note(old.origin, "expanded", "all-to-all",
               "each replica combines all the values, in the same order");
    }
    node.primitive = View{Reshape{type.dims}};
    node.inputs = {result};
    rewriter.replace(id, std::move(node));
  }
  return rewriter.finish();
}

}  // namespace

Shard shard_of(int64_t count, int part, int parts) {
  const int64_t extra = count % parts;
  return {part * (count / parts) + std::min<int64_t>(part, extra), count / parts + (part < extra ? 1 : 0)};
}

ValueId emit_shard(Rewriter& rewriter, ValueId value, Shard shard, const Node& like) {
  const Graph& graph = rewriter.graph();
  const Node place{.origin = like.origin, .device = graph.producer(value).device};
  const Label label = graph.values[value].label;
  const ValueId flat = rewriter.emit(View{Reshape{{graph.type(value).count()}}}, {value}, place);
  const ValueId part = rewriter.emit(View{Slice{{shard.first}, {1}, {shard.count}}}, {flat}, place);
  rewriter.graph().values[part].label = label;
  return part;
}

ValueId emit_combination(Rewriter& rewriter, const AllReduce& how, std::span<const ValueId> values,
                         const Node& like) {
  const Type type = rewriter.graph().type(values[0]);
  ValueId total = values[0];
  for (const ValueId value : values.subspan(1)) {
    total = rewriter.emit(Map{function_of(how.combiner), type.dtype}, {total, value}, like);
  }
  if (!how.mean) return total;
  const ValueId count =
      rewriter.emit(Constant{Tensor::filled(type.dtype, {}, static_cast<double>(values.size()))}, {}, like);
  return rewriter.emit(Map{Function::div, type.dtype},
                       {total, rewriter.emit(View{Broadcast{type.dims}}, {count}, like)}, like);
}

ValueId emit_combined_shard(Rewriter& rewriter, const AllReduce& how, std::span<const ValueId> values,
                            int part, const Node& like) {
  const Shard shard =
      shard_of(rewriter.graph().type(values[0]).count(), part, static_cast<int>(values.size()));
  std::vector<ValueId> shards;
  for (const ValueId value : values) shards.push_back(emit_shard(rewriter, value, shard, like));
  return emit_combination(rewriter, how, shards, like);
}

ValueId emit_gathered(Rewriter& rewriter, std::vector<ValueId> shards, const Dims& dims, const Node& like) {
  return rewriter.emit(View{Reshape{dims}}, {rewriter.emit(Concat{0}, std::move(shards), like)}, like);
}

void expand_collectives(Program& program, const PassContext& context) {
  for_each_graph(program, [&](Graph& graph) {
    if (std::ranges::any_of(graph.nodes, &Node::is<AllReduce>)) graph = expand(graph, context.log);
  });
}

}  // namespace graphrun
