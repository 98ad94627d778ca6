#include "devices/cpu/tiles/traversal.h"

#include <algorithm>
#include <map>

namespace graphrun::cpu {
namespace {

using StridesByBuffer = std::map<size_t, Strides>;

Shape permuted(const Shape& values, const Axes& order) {
  Shape result;
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

/// Splits `order` at the tail's axes. They must be adjacent, and the others in order, for a row-major result.
std::optional<AxisSplit> split_in(const Reduce& tail, const Shape& shape, const Axes& order) {
  const auto reduced = [&](int axis) { return axis >= tail.first_axis && axis < tail.end_axis; };
  const auto first = std::ranges::find_if(order, reduced);
  const auto end = std::find_if_not(first, order.end(), reduced);
  Axes kept(order.begin(), first);
  kept.insert(kept.end(), end, order.end());
  if (std::ranges::any_of(kept, reduced) || !std::ranges::is_sorted(kept)) return std::nullopt;
  return AxisSplit(permuted(shape, order), static_cast<int>(first - order.begin()),
                   static_cast<int>(end - order.begin()));
}

/// Returns the strides of the first buffer that is not broadcast, or null.
const Strides* first_full(const StridesByBuffer& buffers, const Shape& shape) {
  for (const auto& [buffer, strides] : buffers) {
    if (std::ranges::count(strides, 0) == std::ranges::count(shape, 1)) return &strides;
  }
  return nullptr;
}

void reorder(Traversal& traversal, const Fused& fused, const KernelRequest& request) {
  const Shape shape = fused.tail ? sizes(fused.space) : request.outputs[0].shape;
  StridesByBuffer buffers;
  for (size_t buffer = 0; buffer < traversal.walks.size(); ++buffer) {
    if (traversal.walks[buffer] == Walk()) continue;
    std::optional<Strides> strides = traversal.walks[buffer].strides_in(shape);
    if (!strides) return;
    buffers[buffer] = std::move(*strides);
  }
  const Strides* leader = fused.tail ? first_full(buffers, shape) : &buffers[request.inputs.size()];
  if (leader == nullptr) return;
  const Axes order = memory_order(shape, *leader);
  if (fused.tail) {
    const std::optional<AxisSplit> split = split_in(*fused.tail, shape, order);
    if (!split) return;
    traversal.split = *split;
  }
  for (const auto& [buffer, strides] : buffers) {
    traversal.walks[buffer] = Walk(permuted(shape, order), permuted(strides, order));
  }
}

}  // namespace

Traversal choose_traversal(const Fused& fused, const KernelRequest& request) {
  const Reduce tail = fused.tail.value_or(Reduce{});
  const size_t first_output = request.inputs.size();
  Traversal traversal{std::vector<Walk>(first_output + request.outputs.size()),
                      AxisSplit(sizes(fused.space), tail.first_axis, tail.end_axis)};
  bool uses_positions = false;
  for (const Step& step : fused.steps) {
    if (step.kind == Step::Kind::load) traversal.walks[step.args[0]] = Walk(request.inputs[step.args[0]]);
    uses_positions |= step.kind == Step::Kind::position || step.kind == Step::Kind::gather;
  }
  for (size_t k = 0; k < request.outputs.size() - (fused.tail ? 1 : 0); ++k) {
    traversal.walks[first_output + k] = Walk(request.outputs[k]);
  }
  if (!uses_positions && (fused.tail || !traversal.walks[first_output].dense()))
    reorder(traversal, fused, request);
  return traversal;
}

}  // namespace graphrun::cpu
