#include "core/ops/builder.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/base/limits.h"
#include "core/base/sorted.h"
#include "core/ir/evaluate.h"

namespace graphrun {
namespace {

/// A value of at most this many elements counts as shape arithmetic.
constexpr int64_t small_value = 4096;

}  // namespace

Builder::Builder(Program& program, Graph& graph, ParameterSource parameters)
    : program_(program), graph_(graph), parameters_(std::move(parameters)) {}

void Builder::start_node(OriginId origin, std::vector<NodeId> after) {
  origin_ = origin;
  after_ = std::move(after);
}

NodeId Builder::emit_node(Primitive primitive, std::vector<ValueId> inputs, std::vector<NodeId> after) {
  after.insert(after.end(), after_.begin(), after_.end());
  return graph_.add({.primitive = std::move(primitive),
                     .inputs = std::move(inputs),
                     .after = std::move(after),
                     .origin = origin_});
}

ValueId Builder::emit(Primitive primitive, std::vector<ValueId> inputs) {
  return graph_.nodes[emit_node(std::move(primitive), std::move(inputs))].outputs.front();
}

const Constant& Builder::elements(ValueId value) {
  for (const NodeId id : unfolded_ancestors(value)) fold_node(graph_.nodes[id]);
  inspected_.emplace(origin_, value);
  return known_.at(value);
}

/// Returns the nodes to fold, in order, before `value` is known. Looks up the parameters among them, so that
/// nothing is computed for a value that turns out to be unknown.
std::vector<NodeId> Builder::unfolded_ancestors(ValueId value) {
  std::unordered_set<NodeId> found;
  for (std::vector<ValueId> pending = {value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (known_.contains(next) || !found.insert(graph_.values[next].producer).second) continue;
    const Node& node = graph_.producer(next);
    if (!node.is<Input, Constant>() && !is_pure(node.primitive)) throw ValueUnknown{value};
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  std::vector<NodeId> order(found.begin(), found.end());
  std::ranges::sort(order);
  const double work = folded_work_ + large_work(order);
  if (work > limits::folding_work || takes_real_work(order)) throw ValueUnknown{value};
  for (const NodeId id : order) {
    const auto* input = graph_.nodes[id].as<Input>();
    if (input == nullptr) continue;
    Constant given = parameters_ ? parameters_(input->index) : Constant();
    if (!given.value) throw ValueUnknown{value};
    coincide(input->type.dims, static_dims(given.value.shape()));
    known_.emplace(graph_.nodes[id].outputs[0], std::move(given));
  }
  std::erase_if(order, [&](NodeId id) { return graph_.nodes[id].is<Input>(); });
  folded_work_ = work;
  return order;
}

/// Whether one of these nodes, which are in order, handles a large value that comes from a parameter. The
/// current origin's own nodes do not count, since no earlier stage could run them.
bool Builder::takes_real_work(std::span<const NodeId> nodes) const {
  std::unordered_set<ValueId> data;
  const auto is_data = [&](ValueId value) {
    return data.contains(value) || graph_.producer(value).is<Input>();
  };
  const auto is_large = [&](ValueId value) { return graph_.type(value).example_count() > small_value; };
  for (const NodeId id : nodes) {
    const Node& node = graph_.nodes[id];
    if (std::ranges::none_of(node.inputs, is_data)) continue;
    if (node.origin != origin_ && (std::ranges::any_of(node.inputs, is_large) || is_large(node.outputs[0])))
      return true;
    data.insert(node.outputs.begin(), node.outputs.end());
  }
  return false;
}

/// Estimates how many operations it takes to evaluate the nodes, leaving out the small ones.
double Builder::large_work(std::span<const NodeId> nodes) const {
  const auto count = [&](ValueId value) { return static_cast<double>(graph_.type(value).example_count()); };
  double total = 0;
  for (const NodeId id : nodes) {
    const Node& node = graph_.nodes[id];
    if (node.is<Input, Constant>()) continue;
    double work = count(node.outputs[0]);
    if (node.is<MatMul>()) work *= static_cast<double>(graph_.type(node.inputs[0]).dims.back().example());
    if (node.is<Conv>())
      work *= count(node.inputs[1]) /
              std::max(1.0, static_cast<double>(graph_.type(node.inputs[1]).dims[0].example()));
    if (const auto* pool = node.as<Pool>()) work *= static_cast<double>(element_count(pool->size));
    if (node.is<Determinant>())
      work = count(node.inputs[0]) * static_cast<double>(graph_.type(node.inputs[0]).dims.back().example());
    if (node.is<RegionPool>()) work *= count(node.inputs[0]);
    // A view or a Gather reads only what it gives.
    for (const ValueId input : node.inputs) work += node.is<View, Gather>() ? 0 : count(input);
    if (work > small_value) total += work;
  }
  return total;
}

void Builder::fold_node(const Node& node) {
  std::vector<Constant> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(known_.at(input));
  std::vector<Constant> results = fold(node.primitive, inputs);
  for (size_t k = 0; k < results.size(); ++k) known_.emplace(node.outputs[k], std::move(results[k]));
}

ValueId Builder::constant(Tensor value) { return emit(Constant{std::move(value)}, {}); }

ValueId Builder::reshape(ValueId x, Dims dims) {
  return graph_.type(x).dims == dims ? x : emit(View{Reshape{std::move(dims)}}, {x});
}

ValueId Builder::next_draw() {
  const VariableId counter = program_.variables.add(
      {.origin = origin_, .initial = Tensor::filled(DType::uint64, {}, 0), .internal = true});
  const ValueId draw = emit(Read{counter, Type{DType::uint64, {}}}, {});
  const ValueId one = constant(Tensor::filled(DType::uint64, {}, 1));
  emit_node(Write{counter}, {emit(Map{Function::add, DType::uint64}, {draw, one})});
  return draw;
}

const Builder::Blocks* Builder::blocks_of(ValueId value) const {
  const auto found = blocks_.find(value);
  return found == blocks_.end() ? nullptr : &found->second;
}

void Builder::cover(ValueId value, std::span<const OriginId> origins) {
  Node& node = graph_.nodes[graph_.values[value].producer];
  node.covers.assign(origins.begin(), origins.end());
  node.covers.push_back(node.origin);
  sort_unique(node.covers);
}

Builder Builder::nested(Graph& region) const {
  Builder inner(program_, region, {});
  inner.start_node(origin_, {});
  return inner;
}

RegionId Builder::add_region(Graph region) { return program_.regions.add(std::move(region)); }

VariableId Builder::temporary(const Type& type) {
  return program_.variables.add(
      {.origin = origin_, .internal = true, .bytes = product(type.dims) * size_of(type.dtype)});
}

}  // namespace graphrun
