#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "core/ir/clusters.h"
#include "core/ir/rewriter.h"
#include "core/ir/strides.h"
#include "core/passes/carried_chains.h"
#include "core/passes/passes.h"

namespace graphrun {
namespace {

/// What a kernel asks of an input's strides. KernelRequest states the same rules.
enum class Need : uint8_t { anything, row_major, channels_last, matrix, dense };

Need need_of_fused(const Graph& graph, const Fused& fused, int input, ValueId value, Need image) {
  if (fused.blocks() != nullptr && input < head_inputs(fused)) return Need::row_major;
  if (input < 2 && std::holds_alternative<MatMul>(fused.head)) return Need::matrix;
  if (input < 2 && std::holds_alternative<Conv>(fused.head)) {
    if (input == 0) return image;
    return constant_behind(graph, value) != nullptr ? Need::anything : Need::row_major;
  }
  if (input < head_inputs(fused)) return Need::row_major;
  const auto indexes = [&](const Step& step) { return indexes_input(step, input); };
  return std::ranges::any_of(fused.steps, indexes) ? Need::row_major : Need::anything;
}

/// Returns the cluster that makes the node's results, or null.
const Fused* last_cluster(const Node& node) {
  const std::vector<PlacedPart> parts = parts_of(node.primitive);
  return parts.empty() ? node.as<Fused>() : parts.back().cluster;
}

bool is_matrix(const Dims& dims, const Dims& strides) {
  if (std::ranges::any_of(strides, [](Dim stride) { return stride < 0; })) return false;
  const size_t columns = dims.size() - 1;
  const size_t rows = columns - 1;
  const auto lines_up = [&](size_t inner, size_t outer) {
    return (strides[inner] == 1 || coincide(dims[inner], 1) || coincide(strides[inner], 1)) &&
           (dims[outer] == 1 || strides[outer] >= dims[inner] || coincide(dims[outer], 1));
  };
  return strides[rows] == 1 ? lines_up(rows, columns) || lines_up(columns, rows)
                            : lines_up(columns, rows) || lines_up(rows, columns);
}

class LayoutChooser {
 public:
  LayoutChooser(Program& program, const Graph& graph, const PassContext& context, bool propagate)
      : program_(program),
        from_(graph),
        context_(context),
        propagate_(propagate),
        rewriter_(graph),
        graph_(rewriter_.graph()),
        chains_(&graph == &program.graph ? find_carried_chains(program) : CarriedChains()) {}

  /// `parameters` holds the strides of a region's parameters.
  Graph run(const std::vector<Dims>& parameters) {
    for (const NodeId id : from_.nodes.ids()) {
      Node node = rewriter_.translate(id);
      for (int k = 0; k < std::ssize(node.inputs); ++k)
        node.inputs[k] = conform(node.inputs[k], need_of(node, k), node);
      if (node.is<View>()) {
        add_view(id, std::move(node));
        continue;
      }
      if (chains_.in_place.contains(id) && update_in_place(id, node)) continue;
      const Node& added = graph_.nodes[rewriter_.replace(id, std::move(node))];
      for (const ValueId output : added.outputs) {
        graph_.values[output].layout = {.base = output,
                                        .strides = result_strides(id, added, output, parameters)};
      }
      if (const auto* send = added.as<Send>(); send != nullptr && !added.inputs.empty()) {
        sent_[send->transfer] = layout(added.inputs[0]).strides;
      }
      choose_inside(added);
    }
    for (const ValueId old : from_.results) {
      const Node producer = graph_.producer(rewriter_[old]);
      const auto carried = std::ranges::find(chains_.carried, graph_.results.size(), &Carried::result);
      graph_.results.push_back(carried != chains_.carried.end()
                                   ? carry(rewriter_[old], *carried, producer)
                                   : conform(rewriter_[old], Need::row_major, producer));
    }
    if (!chains_.carried.empty()) program_.carried = chains_.carried;
    return rewriter_.finish();
  }

 private:
  const Layout& layout(ValueId value) const { return graph_.values[value].layout; }

  Need image_need(const Node& node) const {
    return context_.devices[node.device].channels_last ? Need::channels_last : Need::row_major;
  }

  /// A RegionPool reads row-major data several times more slowly, which beats a copy only if it reads little.
  bool reads_little(const Node& node, const RegionPool& pool) const {
    constexpr double pixels_per_bin = 32;
    const Shape data = examples(graph_.type(node.inputs[0]).dims);
    const auto count = [](int64_t a, int64_t b, int64_t c) {
      return static_cast<double>(a) * static_cast<double>(b) * static_cast<double>(c);
    };
    const int64_t regions = graph_.type(node.inputs[1]).dims[0].example();
    return pixels_per_bin * count(regions, pool.rows, pool.columns) < count(data[0], data[2], data[3]);
  }

  Need pool_need(const Node& pool) const {
    const ValueId data = pool.inputs[0];
    const bool stays = context_.devices[pool.device].row_major_pools &&
                       layout(data).strides == dense_strides(graph_.type(data).dims);
    return stays ? Need::row_major : image_need(pool);
  }

  Need need_of(const Node& node, int input) const {
    if (const ClusterInput taken = cluster_input(node.primitive, input); taken.cluster != nullptr)
      return need_of_fused(graph_, *taken.cluster, taken.input, node.inputs[input], image_need(node));
    if (node.is<Pool>()) return pool_need(node);
    if (const auto* pool = node.as<RegionPool>(); pool != nullptr && input == 0)
      return reads_little(node, *pool) ? pool_need(node) : image_need(node);
    if (const auto* send = node.as<Send>())
      return program_.transfers[send->transfer].collective ? Need::row_major : Need::dense;
    return node.is<View, Concat, Write, If, Loop>() ? Need::anything : Need::row_major;
  }

  static Dims plain_strides(const Dims& dims, Need need) {
    if (need != Need::channels_last) return dense_strides(dims);
    return dense_strides(dims, channels_last_order(static_cast<int>(dims.size())));
  }

  ValueId copy_to(ValueId value, Layout where, const Node& user) {
    const ValueId copy = rewriter_.emit(copy_primitive(graph_.type(value)), {value}, user);
    if (!where.base) where.base = copy;
    graph_.values[copy].layout = std::move(where);
    return copy;
  }

  /// Returns whether `value` has these strides from the start of a carried parameter's memory.
  bool starts_buffer(ValueId value, const Dims& strides) const {
    return graph_.producer(layout(value).base).is<Input>() && layout(value).offset == 0 &&
           same_strides(graph_.type(value).dims, layout(value).strides, strides);
  }

  /// Lets a Concat or a Scatter change a carried value where it lies. The Concat's other inputs are copied to
  /// the end of that value, which leaves the Concat itself nothing to do.
  bool update_in_place(NodeId id, Node node) {
    const ValueId old = node.inputs[0];
    const Axes& order = chains_.in_place.at(id);
    const Dims strides = dense_strides(from_.type(from_.nodes[id].outputs[0]).dims, order);
    if (!starts_buffer(old, strides)) return false;
    const ValueId base = layout(old).base;
    Dim end = product(graph_.type(old).dims);
    for (size_t k = 1; k < node.inputs.size() && node.is<Concat>(); ++k) {
      node.inputs[k] = copy_to(node.inputs[k], {.base = base, .offset = end, .strides = strides}, node);
      end = end + product(graph_.type(node.inputs[k]).dims);
    }
    context_.log.note(node.origin, "in-place", "carried", "it {} {} where that is kept between steps",
                      node.is<Concat>() ? "appends to" : "updates", Quoted{name_of(program_, graph_, base)});
    const NodeId added = rewriter_.replace(id, std::move(node));
    graph_.values[graph_.nodes[added].outputs[0]].layout = {.base = base, .strides = strides};
    return true;
  }

  /// Returns `value` as the next step takes it: in its parameter's memory, or else in memory of its own.
  ValueId carry(ValueId value, const Carried& carried, const Node& producer) {
    const Dims strides = dense_strides(graph_.type(value).dims, carried.order);
    const ValueId base = layout(value).base;
    const Node& maker = graph_.producer(base);
    if (starts_buffer(value, strides) && maker.as<Input>()->index == carried.parameter) return value;
    const bool own = !maker.is<Input, Constant, Read>() && layout(value).offset == 0 &&
                     product(graph_.type(base).dims) == product(graph_.type(value).dims) &&
                     same_strides(graph_.type(value).dims, layout(value).strides, strides);
    return own && carried_bases_.insert(base).second ? value : copy_to(value, {.strides = strides}, producer);
  }

  /// Returns `value`, or a copy of it that meets the need.
  ValueId conform(ValueId value, Need need, const Node& user) {
    if (need == Need::anything) return value;
    const Dims& dims = graph_.type(value).dims;
    const Dims wanted = plain_strides(dims, need);
    const Dims& strides = layout(value).strides;
    if (strides == wanted || (need == Need::matrix && is_matrix(dims, strides)) ||
        same_strides(dims, strides, wanted) || (need == Need::dense && dense_order(dims, strides))) {
      return value;
    }
    ValueId& copy = copies_[{value, need == Need::channels_last}];
    if (copy) return copy;
    context_.log.note(user.origin, "copied", need == Need::channels_last ? "channels-last" : "strided",
                      "{} is copied first, to {} order", Quoted{name_of(program_, graph_, value)},
                      need == Need::channels_last ? "channels-last" : "row-major");
    copy = copy_to(value, {.strides = wanted}, user);
    graph_.values[copy].label = graph_.values[value].label;
    return copy;
  }

  void add_view(NodeId id, Node node) {
    const View& view = *from_.nodes[id].as<View>();
    const Dims dims = graph_.type(node.inputs[0]).dims;
    std::optional<Layout> result = layout_of_view(view, dims, layout(node.inputs[0]));
    if (!result) {
      node.inputs[0] = conform(node.inputs[0], Need::row_major, node);
      result = layout_of_view(view, dims, layout(node.inputs[0]));
    }
    if (const OriginId owner = from_.values[from_.nodes[id].outputs[0]].label.origin;
        owner && context_.log.enabled() && graph_.producer(layout(node.inputs[0]).base).origin != owner) {
      context_.log.note(owner, "buffer", "view", "its result is another way to index {}, and takes no memory",
                        Quoted{name_of(program_, graph_, node.inputs[0])});
    }
    const NodeId added = rewriter_.replace(id, std::move(node));
    graph_.values[graph_.nodes[added].outputs[0]].layout = result.value();
  }

  /// `old` is the node's id in the old graph.
  Dims result_strides(NodeId old, const Node& node, ValueId output, const std::vector<Dims>& parameters) {
    const Dims& shape = graph_.type(output).dims;
    if (const auto* input = node.as<Input>(); input != nullptr && !parameters.empty())
      return parameters[input->index];
    for (const Carried& carried : chains_.carried) {
      if (node.is<Input>() && node.as<Input>()->index == carried.parameter)
        return dense_strides(shape, carried.order);
    }
    if (const auto* recv = node.as<Recv>())
      return program_.transfers[recv->transfer].collective ? dense_strides(shape) : sent_.at(recv->transfer);
    if (node.is<NormalizeBlock>()) return dense_strides(shape);
    const Fused* fused = last_cluster(node);
    if (node.is<Pool>()) return plain_strides(shape, pool_need(node));
    if (node.is<RegionPool>() || (fused != nullptr && std::holds_alternative<Conv>(fused->head))) {
      return plain_strides(shape, image_need(node));
    }
    if (node.is<Attention>()) {
      const bool at_most_rounds = fused->steps.size() == (is_half(graph_.type(output).dtype) ? 2 : 1);
      const std::optional<Axes> order = propagate_ && at_most_rounds ? order_for_user(old) : std::nullopt;
      return order ? dense_strides(shape, *order) : dense_strides(shape);
    }
    if (propagate_ && shape.size() > 1 &&
        (node.is<Concat>() || (fused != nullptr && is_plain_map(node, *fused)))) {
      if (const std::optional<Axes> order = inherited_order(node)) return dense_strides(shape, *order);
    }
    return dense_strides(shape);
  }

  /// If a result is only transposed, as attention's is to put the heads side by side, returns the order of
  /// axes that makes the transposed value row-major. The last axis must stay last.
  std::optional<Axes> order_for_user(NodeId old) {
    if (uses_.empty()) uses_ = uses_of(from_);
    const std::vector<NodeId>& users = uses_[from_.nodes[old].outputs[0]];
    const auto* view = users.size() == 1 && users[0] ? from_.nodes[users[0]].as<View>() : nullptr;
    const auto* transpose = view != nullptr ? std::get_if<Transpose>(&view->how) : nullptr;
    if (transpose == nullptr || transpose->permutation.back() != std::ssize(transpose->permutation) - 1)
      return std::nullopt;
    return transpose->permutation;
  }

  /// Whether the cluster means the same in whatever order its positions are visited.
  bool is_plain_map(const Node& node, const Fused& fused) const {
    const Dims& space = fused.space;
    const auto in_any_order = [&](const Step& step) {
      if (step.kind == Step::Kind::load) return coincide(graph_.type(node.inputs[step.args[0]]).dims, space);
      return step.kind == Step::Kind::apply || step.kind == Step::Kind::lookup;
    };
    return !fused.tail && std::ranges::all_of(fused.steps, in_any_order) &&
           std::ranges::all_of(fused.results,
                               [&](const Fused::Result& result) { return coincide(result.dims, space); });
  }

  /// Returns the channels-last order if an input that is not broadcast has it: the next Conv will want it.
  std::optional<Axes> inherited_order(const Node& node) const {
    const int rank = graph_.type(node.outputs[0]).rank();
    for (const ValueId input : node.inputs) {
      const Dims& dims = graph_.type(input).dims;
      const Shape shape = examples(dims);
      const Strides strides = examples(layout(input).strides);
      if (std::ssize(shape) != rank || rank < 3 || is_row_major(shape, strides)) continue;
      if (same_strides(shape, strides, strides_in_order(shape, channels_last_order(rank)))) {
        context_.log.note(node.origin, "channels-last", "follows-input", "its result keeps the order of {}",
                          Quoted{name_of(program_, graph_, input)});
        return channels_last_order(rank);
      }
    }
    return std::nullopt;
  }

  void choose_inside(const Node& owner) {
    for (const RegionId region : regions_of(owner)) {
      std::vector<Dims> parameters;
      for (const ValueId input : owner.inputs) parameters.push_back(layout(input).strides);
      Graph& inner = program_.regions[region];
      inner = LayoutChooser(program_, inner, context_, propagate_).run(parameters);
    }
  }

  Program& program_;
  const Graph& from_;
  const PassContext& context_;
  bool propagate_;
  Rewriter rewriter_;
  Graph& graph_;
  CarriedChains chains_;
  IdVector<ValueId, std::vector<NodeId>> uses_;  ///< It is for the old graph, and is filled on first use.
  std::map<std::pair<ValueId, bool>, ValueId> copies_;
  std::unordered_map<TransferId, Dims> sent_;
  std::set<ValueId> carried_bases_;
};

}  // namespace

void choose_layouts(Program& program, const PassContext& context, bool propagate) {
  program.graph = LayoutChooser(program, program.graph, context, propagate).run({});
}

}  // namespace graphrun
