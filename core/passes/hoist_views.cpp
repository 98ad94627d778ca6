// Transpose(f(a, b)) is f(Transpose(a), Transpose(b)), and likewise for a slice. On the inputs a view
// costs nothing, while between two maps it would keep them apart.
#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "core/ir/rewriter.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// This limit bounds the search, and matches the most members that one cluster takes.
constexpr size_t most_maps = 128;

bool is_movable_view(const Node& node) {
  const auto* view = node.as<View>();
  return view != nullptr && node.after.empty() &&
         (std::holds_alternative<Transpose>(view->how) || std::holds_alternative<Slice>(view->how));
}

class Hoister {
 public:
  Hoister(const Program& program, const Graph& graph, DecisionLog& log)
      : program_(program),
        from_(graph),
        log_(log),
        rewriter_(graph),
        graph_(rewriter_.graph()),
        users_(uses_of(graph)) {}

  Graph run() {
    for (const NodeId id : from_.nodes.ids()) {
      const std::vector<NodeId> maps = maps_to_move(id);
      if (maps.empty()) {
        rewriter_.copy(id);
      } else {
        move_past(id, maps);
      }
    }
    return rewriter_.finish();
  }

  bool finds_work() const {
    return std::ranges::any_of(from_.nodes.ids(), [&](NodeId id) { return !maps_to_move(id).empty(); });
  }

 private:
  bool is_free_map(NodeId id, const Node& view) const {
    if (!id) return false;
    const Node& node = from_.nodes[id];
    const auto* map = node.as<Map>();
    if (map == nullptr || node.device != view.device || !node.after.empty() ||
        program_.origins[node.origin].expensive)
      return false;
    // A slice would hide a failure in the elements that it leaves out.
    return !can_fail(map->function, map->result) || std::holds_alternative<Transpose>(view.as<View>()->how);
  }

  /// Returns, in order, the maps whose results leave only by the view `id`, if a Map or Reduce follows it.
  std::vector<NodeId> maps_to_move(NodeId id) const {
    const Node& view = from_.nodes[id];
    if (!is_movable_view(view)) return {};
    const auto continues = [&](NodeId user) {
      return user && from_.nodes[user].is<Map, Reduce>() && from_.nodes[user].device == view.device;
    };
    if (std::ranges::none_of(users_[view.outputs[0]], continues)) return {};

    std::vector<NodeId> taken = {id};
    std::vector<NodeId> candidates = {from_.values[view.inputs[0]].producer};
    while (!candidates.empty() && taken.size() <= most_maps) {
      // The latest candidate goes first, so that all its users have been judged.
      const NodeId next = *std::ranges::max_element(candidates);
      std::erase(candidates, next);
      const auto is_taken = [&](NodeId user) { return std::ranges::find(taken, user) != taken.end(); };
      if (!is_free_map(next, view) || !std::ranges::all_of(users_[from_.nodes[next].outputs[0]], is_taken))
        continue;
      // After a MatMul or Conv the map fuses as an epilogue, which is as good.
      const auto is_matmul_or_conv = [&](ValueId input) { return from_.producer(input).is<MatMul, Conv>(); };
      if (std::ranges::any_of(from_.nodes[next].inputs, is_matmul_or_conv)) return {};
      taken.push_back(next);
      for (const ValueId input : from_.nodes[next].inputs) candidates.push_back(from_.values[input].producer);
    }
    return {taken.rbegin(), taken.rend() - 1};
  }

  void move_past(NodeId id, const std::vector<NodeId>& maps) {
    const Node& view = from_.nodes[id];
    std::unordered_map<ValueId, ValueId> viewed;
    for (const NodeId map : maps) {
      Node node = from_.nodes[map];
      for (ValueId& input : node.inputs) {
        ValueId& entry = viewed[input];
        if (!entry) entry = rewriter_.emit(view.primitive, {rewriter_[input]}, view);
        input = entry;
      }
      if (map == maps.back() && view.origin != node.origin) {
        if (node.covers.empty()) node.covers = {node.origin};
        node.covers.push_back(view.origin);
      }
      viewed[from_.nodes[map].outputs[0]] = graph_.nodes[graph_.add(std::move(node))].outputs[0];
    }
    rewriter_.redirect(view.outputs[0], viewed.at(view.inputs[0]));
    log_.note(view.origin, "hoisted", "joins-maps",
              "it is applied to the inputs of {} instead, so that what follows can fuse",
              quoted(program_, from_.nodes[maps.back()].origin));
  }

  const Program& program_;
  const Graph& from_;
  DecisionLog& log_;
  Rewriter rewriter_;
  Graph& graph_;
  IdVector<ValueId, std::vector<NodeId>> users_;
};

}  // namespace

void hoist_views(Program& program, const PassContext& context) {
  // Each round carries a view over the maps as far as the view before them.
  constexpr int most_rounds = 4;
  for_each_graph(program, [&](Graph& graph) {
    if (std::ranges::none_of(graph.nodes, is_movable_view)) return;
    for (int round = 0; round < most_rounds; ++round) {
      Hoister hoister(program, graph, context.log);
      if (!hoister.finds_work()) break;
      graph = hoister.run();
      remove_dead_nodes(graph);
    }
  });
}

}  // namespace graphrun
