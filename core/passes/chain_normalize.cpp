// A Normalize holds its row in registers, so the steps that make the row, and those that take the result,
// need no kernels of their own. As in fuse.cpp, no choice depends on a symbolic size.
#include "core/passes/chain_normalize.h"

#include <algorithm>
#include <map>

#include "core/device/head.h"
#include "core/ir/clusters.h"
#include "core/ir/rewriter.h"

namespace graphrun {
namespace {

bool reshapes(const Node& node) {
  return node.is<View>() && std::holds_alternative<Reshape>(node.as<View>()->how);
}

/// Makes the node run `fused`, and leaves it only the inputs that this reads.
void give_cluster(Node& node, Fused fused) {
  std::vector<ValueId> kept;
  for (const int input : drop_unread_inputs(fused)) kept.push_back(node.inputs[input]);
  node.inputs = std::move(kept);
  node.primitive = std::move(fused);
}

/// Returns the first step that rounds a MatMul's sums to 16 bits, if the later steps need no earlier one.
std::optional<int> first_rounding(const Fused& fused) {
  if (!std::holds_alternative<MatMul>(fused.head)) return std::nullopt;
  std::optional<int> value = step_after(fused, {});
  while (value && !is_half(fused.steps[*value].dtype)) value = only_user(fused, *value);
  return value;
}

class NormalizeChainer {
 public:
  NormalizeChainer(const Program& program, const Graph& graph, const PassContext& context)
      : program_(program),
        graph_(graph),
        context_(context),
        users_(uses_of(graph)),
        fixed_(graph.nodes.size()) {
    const auto is_marked = [&](OriginId origin) { return program.origins[origin].expensive.has_value(); };
    for (const NodeId target : graph.targets) fixed_[target] = true;
    for (const NodeId id : graph.nodes.ids()) {
      for (const NodeId before : node(id).after) fixed_[before] = fixed_[id] = true;
      if (node(id).is<Fused, Normalize>() && std::ranges::any_of(node(id).origins(), is_marked))
        fixed_[id] = true;
    }
  }

  /// A library's call ends where it rounds to 16 bits. This takes the later steps out of the MatMul's
  /// cluster, for the Normalize that follows to take.
  Graph with_products_split() const {
    std::map<NodeId, NodeId> normalize_after;
    for (const NodeId id : graph_.nodes.ids()) {
      if (!is_offered(id)) continue;
      const std::vector<NodeId> path = path_to(id);
      const Fused* fused = node(path[0]).as<Fused>();
      const std::optional<int> rounding = fused != nullptr ? first_rounding(*fused) : std::nullopt;
      if (!rounding) continue;
      const std::vector<ValueId>& outputs = node(path[0]).outputs;
      const auto passed = std::ranges::find(outputs, node(path[1]).inputs[0]) - outputs.begin();
      if (fused->results[passed].step > *rounding && others_wait(path)) normalize_after[path[0]] = id;
    }
    Rewriter rewriter(graph_);
    for (const NodeId id : graph_.nodes.ids()) {
      if (normalize_after.contains(id)) {
        split(id, node(normalize_after[id]), rewriter);
      } else {
        rewriter.copy(id);
      }
    }
    return rewriter.finish();
  }

  Graph with_blocks() {
    std::map<NodeId, std::vector<NodeId>> ending_at;
    IdVector<NodeId, bool> joined(graph_.nodes.size());
    for (const NodeId id : graph_.nodes.ids()) {
      if (!is_offered(id)) continue;
      const std::vector<NodeId> members = members_around(id);
      if (members.size() == 1) continue;
      for (const NodeId member : members) fixed_[member] = joined[member] = true;
      ending_at[members.back()] = members;
    }
    Rewriter rewriter(graph_);
    for (const NodeId id : graph_.nodes.ids()) {
      if (!joined[id]) rewriter.copy(id);
      if (ending_at.contains(id)) join(ending_at[id], rewriter);
    }
    return rewriter.finish();
  }

 private:
  const Node& node(NodeId id) const { return graph_.nodes[id]; }

  bool is_offered(NodeId id) const {
    if (!node(id).is<Normalize>() || fixed_[id]) return false;
    const Dim length = graph_.type(node(id).inputs[0]).dims.back();
    return !length.symbolic() && length.size() > 0 &&
           length.size() <= context_.devices[node(id).device].named_kernels.longest_normalized_row;
  }

  bool may_join(NodeId id, NodeId normalize) const {
    const auto replica_of = [&](NodeId of) { return program_.origins[node(of).origin].replica; };
    return id && !fixed_[id] && node(id).device == node(normalize).device &&
           replica_of(id) == replica_of(normalize);
  }

  /// Returns the cluster that makes a Normalize's rows, any Reshapes of them, and the Normalize. If there is
  /// no such cluster, it returns the Normalize alone.
  std::vector<NodeId> path_to(NodeId normalize) const {
    std::vector path = {normalize};
    while (true) {
      const ValueId value = node(path[0]).inputs[0];
      const NodeId maker = graph_.values[value].producer;
      if (!may_join(maker, normalize) || std::ranges::count(node(path[0]).inputs, value) > 1)
        return {normalize};
      path.insert(path.begin(), maker);
      if (node(maker).is<Fused>() && !node(maker).as<Fused>()->tail) return path;
      if (!reshapes(node(maker)) || users_[value].size() != 1) return {normalize};
    }
  }

  /// The kernel takes its last member's place in the order, so nothing before that may need its results.
  bool others_wait(const std::vector<NodeId>& members) const {
    return std::ranges::all_of(node(members[0]).outputs, [&](ValueId value) {
      return std::ranges::all_of(users_[value], [&](NodeId user) {
        return !user || user.index() > members.back().index() ||
               (user == members[1] && value == node(user).inputs[0]);
      });
    });
  }

  static bool only_maps(const Node& node) {
    const auto* fused = node.as<Fused>();
    return fused != nullptr && !fused->tail && fused->results.size() == 1 &&
           std::ranges::all_of(fused->steps, [](const Step& step) {
             return step.kind == Step::Kind::load || step.kind == Step::Kind::apply;
           });
  }

  std::vector<NodeId> members_around(NodeId normalize) const {
    std::vector<NodeId> members = path_to(normalize);
    const bool has_before =
        members.size() > 1 && head_inputs(*node(members[0]).as<Fused>()) == 0 && others_wait(members);
    if (!has_before) members = {normalize};
    std::vector<NodeId> longer = members;
    do {
      const ValueId value = node(longer.back()).outputs[0];
      const NodeId user = users_[value].size() == 1 ? users_[value][0] : NodeId();
      if (!may_join(user, normalize) || std::ranges::count(node(user).inputs, value) > 1) return members;
      longer.push_back(user);
    } while (reshapes(node(longer.back())));
    return only_maps(node(longer.back())) && (!has_before || others_wait(longer)) ? longer : members;
  }

  void split(NodeId id, const Node& normalize, Rewriter& rewriter) const {
    const Fused& whole = *node(id).as<Fused>();
    const int rounding = first_rounding(whole).value();
    const auto is_rounded = [&](const Fused::Result& result) { return result.step == rounding; };

    // The head's own steps are found as those of a cluster that loads the head's result from no input.
    Node product = rewriter.translate(id);
    Fused first = whole;
    first.results = {{rounding, whole.space}};
    first = rest_of(first, step_after(whole, {}), -1);
    first.head = whole.head;
    for (Step& step : first.steps) {
      if (step.kind == Step::Kind::load && step.args[0] < 0)
        step = {.kind = Step::Kind::head, .dtype = step.dtype, .origin = product.origin};
    }
    Node rest{.inputs = product.inputs, .origin = normalize.origin, .device = product.device};
    Fused second = whole;
    std::erase_if(second.results, is_rounded);
    second = rest_of(second, rounding, static_cast<int>(rest.inputs.size()));
    for (const OriginId origin : node(id).origins()) {
      if (origin == product.origin || std::ranges::count(second.steps, origin, &Step::origin) == 0 ||
          std::ranges::count(first.steps, origin, &Step::origin) > 0) {
        continue;
      }
      std::erase(product.covers, origin);
      rest.covers.push_back(origin);
    }
    if (product.covers.size() == 1) product.covers.clear();

    Graph& graph = rewriter.graph();
    give_cluster(product, std::move(first));
    const ValueId rounded = graph.nodes[graph.add(std::move(product))].outputs[0];
    rest.inputs.push_back(rounded);
    give_cluster(rest, std::move(second));
    const NodeId added = graph.add(std::move(rest));
    size_t next = 0;
    for (size_t k = 0; k < whole.results.size(); ++k) {
      const Fused::Result& result = whole.results[k];
      ValueId value = is_rounded(result) ? rounded : graph.nodes[added].outputs[next++];
      if (graph.type(value).dims != result.dims)
        value = rewriter.emit(View{Reshape{result.dims}}, {value}, node(id));
      rewriter.redirect(node(id).outputs[k], value);
    }
  }

  /// Makes the first part, and returns the values that it stores.
  std::vector<ValueId> take_before(const std::vector<NodeId>& members, const Type& rows,
                                   NormalizeBlock& block) const {
    const Node& first = node(members[0]);
    if (first.is<Normalize>()) {
      block.before = {copy_primitive(rows), 1};
      return {};
    }
    const Fused& fused = *first.as<Fused>();
    block.before = {fused, static_cast<int>(first.inputs.size())};
    std::vector<Fused::Result>& results = block.before.cluster->results;
    results.clear();
    std::vector<ValueId> stored;
    int row_step = 0;
    for (size_t k = 0; k < first.outputs.size(); ++k) {
      const bool is_passed = first.outputs[k] == node(members[1]).inputs[0];
      if (is_passed) row_step = fused.results[k].step;
      if (is_passed && users_[first.outputs[k]].size() == 1) continue;
      results.push_back(fused.results[k]);
      stored.push_back(first.outputs[k]);
    }
    results.push_back({row_step, rows.dims});
    return stored;
  }

  /// Makes the last part, which takes `passed` first, and returns its other inputs.
  static std::vector<ValueId> take_after(const Node& last, ValueId passed, NormalizeBlock& block) {
    std::vector<ValueId> inputs = last.inputs;
    const auto index = static_cast<int>(std::ranges::find(inputs, passed) - inputs.begin());
    inputs.erase(inputs.begin() + index);
    block.after = {*last.as<Fused>(), static_cast<int>(inputs.size())};
    for (Step& step : block.after->cluster->steps) {
      if (step.kind == Step::Kind::load && step.args[0] <= index)
        step.args[0] = step.args[0] == index ? 0 : step.args[0] + 1;
    }
    return inputs;
  }

  void join(const std::vector<NodeId>& members, Rewriter& rewriter) const {
    const Node& normalize =
        node(*std::ranges::find_if(members, [&](NodeId id) { return node(id).is<Normalize>(); }));
    const Node& first = node(members.front());
    const Node& last = node(members.back());
    NormalizeBlock block{.normalize = *normalize.as<Normalize>()};
    std::vector<ValueId> outputs = take_before(members, graph_.type(normalize.inputs[0]), block);
    outputs.push_back(last.outputs[0]);
    Node kernel{.inputs = {first.inputs.begin(), first.inputs.begin() + block.before.inputs},
                .origin = normalize.origin,
                .device = normalize.device};
    if (&last != &normalize)
      std::ranges::copy(take_after(last, node(members.end()[-2]).outputs[0], block),
                        std::back_inserter(kernel.inputs));
    kernel.inputs.insert(kernel.inputs.end(), normalize.inputs.begin() + 1, normalize.inputs.end());
    for (ValueId& input : kernel.inputs) input = rewriter[input];
    kernel.primitive = std::move(block);
    for (const NodeId id : members) {
      for (const OriginId origin : node(id).origins()) {
        if (std::ranges::count(kernel.covers, origin) > 0) continue;
        kernel.covers.push_back(origin);
        context_.log.note(origin, "chained", "normalization",
                          "the kernel {} does this work while it holds a row",
                          quoted(program_, normalize.origin));
      }
      for (const ValueId value : node(id).outputs) {
        const OriginId owner = graph_.values[value].label.origin;
        if (owner && std::ranges::count(outputs, value) == 0)
          context_.log.note(owner, "buffer", "none", "its result never leaves the kernel");
      }
    }
    if (kernel.covers.size() == 1) kernel.covers.clear();
    const NodeId added = rewriter.graph().add(std::move(kernel));
    for (size_t k = 0; k < outputs.size(); ++k)
      rewriter.redirect(outputs[k], rewriter.graph().nodes[added].outputs[k]);
  }

  const Program& program_;
  const Graph& graph_;
  const PassContext& context_;
  IdVector<ValueId, std::vector<NodeId>> users_;
  IdVector<NodeId, bool> fixed_;  ///< The node must keep its kernel, or is already in a block.
};

}  // namespace

void chain_normalizations(const Program& program, Graph& graph, const PassContext& context) {
  const auto may_chain = [&](const Node& node) {
    return node.is<Normalize>() && context.devices[node.device].named_kernels.longest_normalized_row > 0;
  };
  if (std::ranges::none_of(graph.nodes, may_chain)) return;
  graph = NormalizeChainer(program, graph, context).with_products_split();
  graph = NormalizeChainer(program, graph, context).with_blocks();
}

}  // namespace graphrun
