#include "devices/cpu/walk.h"

#include <cstdlib>

namespace graphrun::cpu {

Walk::Walk(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  const bool empty = std::ranges::find(shape, 0) != shape.end();
  for (size_t axis = empty ? 0 : shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!axes_.empty() && strides[axis] == axes_.back().size * axes_.back().stride) {
      axes_.back().size *= shape[axis];
    } else {
      axes_.push_back({shape[axis], strides[axis]});
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1});
  if (axes_.size() == 1) axes_.emplace_back();
}

std::optional<int64_t> Walk::period() const {
  const size_t outermost = rows().size == 1 ? 0 : axes_.size() - 1;
  if (axes_[outermost].stride != 0) return std::nullopt;
  int64_t count = 1;
  for (size_t axis = 0; axis < outermost; ++axis) count *= axes_[axis].size;
  return count;
}

std::optional<Strides> Walk::strides_in(std::span<const int64_t> shape) const {
  Strides strides(shape.size());
  auto whole = axes_.begin();
  int64_t covered = 1;  // How much of `whole` the axes of `shape` have covered so far.
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (shape[axis] == 0 || whole->size % (covered * shape[axis]) != 0) return std::nullopt;
    strides[axis] = whole->stride * covered;
    covered *= shape[axis];
    if (covered == whole->size) {
      ++whole;
      covered = 1;
    }
  }
  return strides;
}

Axes memory_order(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  Axes order;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) order.push_back(axis);
  }
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-std::abs(strides[axis]), axis); });
  return order;
}

}  // namespace graphrun::cpu
