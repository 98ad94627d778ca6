// Joins clusters into named kernels, where the values between them are better not stored whole: attention's
// scores, and the wide images on either side of a depthwise convolution. As in fuse.cpp, no choice depends on
// a symbolic size.
#include <algorithm>
#include <functional>

#include "core/ir/clusters.h"
#include "core/ir/rewriter.h"
#include "core/passes/chain_normalize.h"
#include "core/passes/group_heads.h"
#include "core/passes/known_weights.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// Makes an element-wise cluster's input `index` its first.
void move_to_front(Fused& fused, std::vector<ValueId>& inputs, int index) {
  std::swap(inputs[0], inputs[index]);
  for (Step& step : fused.steps) {
    if (step.kind == Step::Kind::load && (step.args[0] == 0 || step.args[0] == index))
      step.args[0] = index - step.args[0];
  }
}

template <typename How>
bool is_view(const Node& node) {
  return node.is<View>() && std::holds_alternative<How>(node.as<View>()->how);
}

/// Returns whether a cluster only compares two inputs of its own shape.
bool only_compares(const Graph& graph, const Node& node) {
  const auto* fused = node.as<Fused>();
  const auto is_load = [&](const Step& step) {
    return step.kind == Step::Kind::load && graph.type(node.inputs[step.args[0]]).dims == fused->space;
  };
  if (fused == nullptr || fused->tail || fused->steps.size() != 3 || fused->results.size() != 1) return false;
  const Step& last = fused->steps[2];
  return is_load(fused->steps[0]) && is_load(fused->steps[1]) && last.kind == Step::Kind::apply &&
         (last.function == Function::less || last.function == Function::less_equal);
}

class NamedKernelFinder {
 public:
  NamedKernelFinder(const Program& program, const Graph& graph, const PassContext& context)
      : program_(program),
        graph_(graph),
        context_(context),
        users_(uses_of(graph)),
        awaited_(graph.nodes.size()),
        group_of_(graph.nodes.size()) {
    for (const NodeId target : graph.targets) awaited_[target] = true;
    for (const Node& node : graph.nodes) {
      for (const NodeId before : node.after) awaited_[before] = true;
    }
  }

  /// Returns nothing if there is no named kernel to form.
  std::optional<Graph> run() {
    for (const NodeId id : graph_.nodes.ids()) {
      if (node(id).is<Softmax>() && offered_for(id).attention.bits != 0) try_attention(id);
      if (is_depthwise(id) && offered_for(id).depthwise_block) try_block(id);
    }
    if (groups_.empty()) return std::nullopt;
    Rewriter rewriter(graph_);
    for (const NodeId id : graph_.nodes.ids()) {
      if (!group_of_[id]) {
        rewriter.copy(id);
      } else if (const Group& group = groups_[*group_of_[id]]; id == group.members.back()) {
        rewriter.replace(id, joined(group, rewriter));
      }
    }
    Graph graph = rewriter.finish();
    remove_dead_nodes(graph);
    return graph;
  }

 private:
  /// The nodes that become one named kernel, in order.
  struct Group {
    std::string_view reason;
    std::vector<NodeId> members;
    std::function<Primitive(std::vector<KernelPart>)> kernel;  ///< It gets only the cluster parts.
  };

  const NamedKernels& offered_for(NodeId id) const { return context_.devices[node(id).device].named_kernels; }
  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  const Type& input_type(NodeId id, size_t input) const { return graph_.type(node(id).inputs[input]); }

  bool may_join(NodeId id) const {
    const Node& candidate = node(id);
    const auto is_marked = [&](OriginId origin) { return program_.origins[origin].expensive.has_value(); };
    if (group_of_[id] || candidate.outputs.size() != 1 || !candidate.after.empty() ||
        std::ranges::any_of(candidate.origins(), is_marked)) {
      return false;
    }
    const auto* fused = candidate.as<Fused>();
    return fused == nullptr || !fused->tail;
  }

  const Type& result_type(NodeId id) const { return graph_.type(node(id).outputs[0]); }

  /// Returns the node that takes `id`'s result, if nothing else needs it or waits for it.
  NodeId follower(NodeId id) const {
    const ValueId value = node(id).outputs[0];
    if (users_[value].size() != 1 || awaited_[id]) return {};
    const NodeId user = users_[value][0];
    const bool fits =
        user && may_join(user) && node(user).device == node(id).device &&
        std::ranges::count(node(user).inputs, value) == 1 &&
        program_.origins[node(user).origin].replica == program_.origins[node(id).origin].replica;
    return fits ? user : NodeId();
  }

  /// Returns the node that makes `id`'s first input, if `id` is its follower.
  NodeId leader(NodeId id) const {
    const NodeId maker = graph_.values[node(id).inputs[0]].producer;
    return may_join(maker) && follower(maker) == id ? maker : NodeId();
  }

  template <typename Head>
  const Head* head_of(NodeId id) const {
    const auto* fused = id ? node(id).as<Fused>() : nullptr;
    return fused != nullptr ? std::get_if<Head>(&fused->head) : nullptr;
  }

  bool has_constant_weights(NodeId id) const { return stays_constant(graph_, node(id).inputs[1]); }

  /// A MatMul or Conv whose sums have no terms is left to the plain kernels.
  bool has_terms(NodeId id) const { return !input_type(id, 0).empty() || result_type(id).empty(); }

  bool is_matmul_of_values(NodeId id) const {
    return head_of<MatMul>(id) != nullptr && offered_for(id).attention.contains(input_type(id, 0).dtype) &&
           !has_constant_weights(id) && has_terms(id);
  }

  /// Returns whether the device's Attention takes the factors of these two MatMuls.
  bool heads_fit(NodeId scores, NodeId mix) const {
    const int64_t widest = offered_for(mix).widest_attention_head;
    const auto fits = [&](Dim features) {
      return widest == INT64_MAX || (!features.symbolic() && features <= widest);
    };
    return input_type(scores, 0).dtype == input_type(mix, 0).dtype &&
           fits(input_type(scores, 0).dims.back()) && fits(input_type(mix, 1).dims.back());
  }

  bool is_elementwise(NodeId id) const {
    const auto* fused = id ? node(id).as<Fused>() : nullptr;
    return fused != nullptr && std::ranges::all_of(fused->steps, [](const Step& step) {
             return step.kind == Step::Kind::load || step.kind == Step::Kind::apply;
           });
  }

  bool feeds_first_input(NodeId from, NodeId to) const { return node(to).inputs[0] == node(from).outputs[0]; }

  /// Appends the nodes that `step` leads to from the last of `members`: any Reshapes, and then one more.
  void extend(std::vector<NodeId>& members, NodeId (NamedKernelFinder::*step)(NodeId) const) const {
    do {
      members.push_back((this->*step)(members.back()));
    } while (members.back() && is_view<Reshape>(node(members.back())));
  }

  void try_attention(NodeId softmax) {
    if (!may_join(softmax) || node(softmax).as<Softmax>()->logarithm) return;
    std::vector members = {softmax};
    extend(members, &NamedKernelFinder::leader);
    std::ranges::reverse(members);
    extend(members, &NamedKernelFinder::follower);
    if (is_elementwise(members.back())) extend(members, &NamedKernelFinder::follower);
    const NodeId scores = members.front();
    const NodeId mix = members.back();
    if (!is_matmul_of_values(scores) || !is_matmul_of_values(mix) ||
        !feeds_first_input(members.end()[-2], mix) || !heads_fit(scores, mix)) {
      return;
    }
    // Between the MatMuls, the rows may be grouped in other ways, as they are where heads share their keys.
    const Dims& space = node(scores).as<Fused>()->space;
    const Dims& weights = input_type(mix, 0).dims;
    const auto is_offered = [&](DType dtype) {
      return dtype == DType::float32 || offered_for(mix).attention.contains(dtype);
    };
    if (!std::ranges::equal(space, weights, are_equal) ||
        !are_equal(result_type(softmax).dims.back(), space.back()) ||
        !is_offered(result_type(softmax).dtype) ||
        !(is_offered(result_type(mix).dtype) || is_half(result_type(mix).dtype))) {
      return;
    }
    add({"attention", members, [weights](std::vector<KernelPart> parts) {
           for (KernelPart& part : std::span(parts).first(parts.size() - 1))
             part.cluster->results[0].dims = weights;
           if (parts.size() == 2) return Attention{parts[0], std::nullopt, parts[1]};
           parts[1].cluster->space = weights;
           return Attention{parts[0], parts[1], parts[2]};
         }});
  }

  /// Moves into a part the comparisons of positions that it loads, so that no causal mask is stored. Several
  /// kernels may share one comparison, so fuse() cannot do this.
  void take_comparisons(Fused& fused, std::vector<ValueId>& inputs, Rewriter& rewriter, Node& owner) const {
    for (size_t index = 0; index < fused.steps.size(); ++index) {
      const Step load = fused.steps[index];
      if (load.kind != Step::Kind::load || load.dtype != DType::boolean) continue;
      const Graph& graph = rewriter.graph();
      const Dims dims = graph.type(inputs[load.args[0]]).dims;
      const Node* maker = &graph.producer(inputs[load.args[0]]);
      while (is_view<Broadcast>(*maker) && maker->after.empty()) maker = &graph.producer(maker->inputs[0]);
      const auto is_repeated = [&](ValueId side) { return is_view<Broadcast>(graph.producer(side)); };
      if (!only_compares(graph, *maker) || maker->device != owner.device || !maker->after.empty() ||
          program_.origins[maker->origin].expensive ||
          graph.type(maker->outputs[0]).dims != maker->as<Fused>()->space ||
          std::ranges::none_of(maker->inputs, is_repeated)) {
        continue;
      }
      const Node comparison = *maker;  // Emitting moves the nodes.
      if (graph.values[comparison.outputs[0]].label.origin &&
          std::ranges::count(owner.covers, comparison.origin) == 0) {
        owner.covers.push_back(comparison.origin);
        context_.log.note(comparison.origin, "chained", "attention",
                          "the kernel {} compares the positions itself", quoted(program_, owner.origin));
      }
      std::vector<Step> steps = comparison.as<Fused>()->steps;
      const std::array places = {load.args[0], static_cast<int>(inputs.size())};
      inputs.emplace_back();
      for (const size_t k : {0, 1}) {
        inputs[places[k]] =
            rewriter.emit(View{Broadcast{dims}}, {comparison.inputs[steps[k].args[0]]}, owner);
        steps[k].args[0] = places[k];
        steps[2].args[k] += static_cast<int>(index);
      }
      const auto shift = [&](int& step) { step += step >= static_cast<int>(index) ? 2 : 0; };
      for (Step& later : fused.steps) std::ranges::for_each(earlier_steps(later), shift);
      shift(fused.results[0].step);
      const auto place = fused.steps.erase(fused.steps.begin() + static_cast<ptrdiff_t>(index));
      fused.steps.insert(place, steps.begin(), steps.end());
      index += 2;
    }
  }

  bool is_float32_part(NodeId id) const {
    return result_type(id).dtype == DType::float32 && result_type(id).dims == node(id).as<Fused>()->space;
  }

  const Conv* plain_conv(NodeId id) const {
    const Conv* conv = head_of<Conv>(id);
    return conv != nullptr && input_type(id, 0).dtype == DType::float32 && input_type(id, 0).rank() == 4 &&
                   has_constant_weights(id) && has_terms(id) && is_float32_part(id)
               ? conv
               : nullptr;
  }

  bool is_depthwise(NodeId id) const {
    const Conv* conv = plain_conv(id);
    if (conv == nullptr) return false;
    const Shape weights = input_type(id, 1).shape();
    return conv->groups > 1 && weights[0] == conv->groups && weights[1] == 1 &&
           conv->window.dilations[0] <= offered_for(id).longest_block_reach / weights[2];
  }

  bool is_pointwise(NodeId id) const {
    const Conv* conv = plain_conv(id);
    if (conv == nullptr) return false;
    const Shape weights = input_type(id, 1).shape();
    const Window& window = conv->window;
    return conv->groups == 1 && weights[2] == 1 && weights[3] == 1 && window.strides == Shape{1, 1} &&
           window.pads_before == Shape{0, 0} && window.pads_after == Shape{0, 0};
  }

  void try_block(NodeId depthwise) {
    if (!may_join(depthwise)) return;
    std::vector members = {depthwise};
    if (const NodeId before = leader(depthwise); is_pointwise(before))
      members.insert(members.begin(), before);
    if (const NodeId after = follower(depthwise); is_pointwise(after) && feeds_first_input(depthwise, after))
      members.push_back(after);
    if (members.size() == 1) return;
    if (const Dim line = input_type(depthwise, 0).dims.back();
        !line.symbolic() && line.size() < offered_for(depthwise).shortest_block_line) {
      return context_.log.note(node(depthwise).origin, "not-chained", "small-image",
                               "its lines of {} places are too short to compute one at a time", line.size());
    }
    const bool expands = members.front() != depthwise;
    const bool projects = members.back() != depthwise;
    add({"depthwise-block", members, [=](const std::vector<KernelPart>& parts) {
           return DepthwiseBlock{expands ? std::optional(parts.front()) : std::nullopt,
                                 parts[expands ? 1 : 0],
                                 projects ? std::optional(parts.back()) : std::nullopt};
         }});
  }

  void add(Group group) {
    for (const NodeId id : group.members) group_of_[id] = groups_.size();
    groups_.push_back(std::move(group));
  }

  Node joined(const Group& group, Rewriter& rewriter) const {
    const Node& first = node(group.members[0]);
    Node result{.origin = first.origin, .device = first.device};
    std::vector<KernelPart> parts;
    const auto kernels =
        std::ranges::count_if(group.members, [&](NodeId id) { return !node(id).is<View>(); });
    ValueId passed;
    for (const NodeId id : group.members) {
      std::vector<ValueId> inputs = node(id).inputs;
      const auto* fused = node(id).as<Fused>();
      if (fused != nullptr) parts.push_back({*fused, static_cast<int>(inputs.size()) - (passed ? 1 : 0)});
      if (passed) {
        const auto index = static_cast<int>(std::ranges::find(inputs, passed) - inputs.begin());
        if (index != 0) move_to_front(*parts.back().cluster, inputs, index);
        inputs.erase(inputs.begin());
        if (const OriginId owner = graph_.values[passed].label.origin)
          context_.log.note(owner, "buffer", "none", "its result never leaves the kernel");
      }
      for (ValueId& input : inputs) input = rewriter[input];
      if (!passed && head_of<MatMul>(id) != nullptr) {
        take_comparisons(*parts[0].cluster, inputs, rewriter, result);
        parts[0].inputs = static_cast<int>(inputs.size());
      }
      result.inputs.insert(result.inputs.end(), inputs.begin(), inputs.end());
      for (const OriginId origin : node(id).origins()) {
        if (std::ranges::count(result.covers, origin) > 0) continue;
        result.covers.push_back(origin);
        context_.log.note(origin, "chained", group.reason,
                          "its cluster is one of {} that the kernel {} runs in turn, a few rows at a time",
                          kernels, quoted(program_, first.origin));
      }
      passed = node(id).outputs[0];
    }
    if (result.covers.size() == 1) result.covers.clear();
    result.primitive = group.kernel(std::move(parts));
    return result;
  }

  const Program& program_;
  const Graph& graph_;
  const PassContext& context_;
  IdVector<ValueId, std::vector<NodeId>> users_;
  IdVector<NodeId, bool> awaited_;
  std::vector<Group> groups_;
  IdVector<NodeId, std::optional<size_t>> group_of_;
};

bool may_have_named_kernels(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.is<Softmax>() || (node.is<Fused>() && std::holds_alternative<Conv>(node.as<Fused>()->head));
  });
}

}  // namespace

void chain(Program& program, const PassContext& context) {
  for_each_graph(program, [&](Graph& graph) {
    if (may_have_named_kernels(graph)) {
      if (std::optional<Graph> joined = NamedKernelFinder(program, graph, context).run())
        graph = std::move(*joined);
    }
    chain_normalizations(program, graph, context);
  });
}

}  // namespace graphrun
