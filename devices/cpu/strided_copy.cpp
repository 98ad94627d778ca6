#include "devices/cpu/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace graphrun::cpu {

StridedCopy::StridedCopy(DType dtype, const Shape& shape, const Strides& from, const Strides& to)
    : axes_(blocked_axes(shape, from, to)),
      element_size_(size_of(dtype)),
      loop_(copy_loop(dtype)),
      blocks_(count_blocks(axes_)) {}

std::vector<StridedCopy::Axis> StridedCopy::blocked_axes(const Shape& shape, const Strides& from,
                                                         const Strides& to) {
  std::vector<Axis> axes;
  const Axes order = memory_order(shape, to);
  for (const int axis : std::views::reverse(order)) {
    Axis* inner = axes.empty() ? nullptr : &axes.back();
    if (inner != nullptr && from[axis] == inner->size * inner->from && to[axis] == inner->size * inner->to) {
      inner->size *= shape[axis];
    } else {
      axes.push_back({shape[axis], from[axis], to[axis]});
    }
  }
  if (axes.size() < 2) axes.resize(2);

  constexpr int64_t block_size = 4096;
  constexpr int64_t transposed_side = 64;
  const auto contiguous = std::ranges::find(axes, 1, &Axis::from);
  const bool transposes = std::abs(axes[0].from) > 1 && contiguous != axes.end();
  if (transposes) std::rotate(axes.begin() + 1, contiguous, contiguous + 1);
  // The blocks of an axis are nearly equal, and all but the last hold whole vectors.
  int64_t room = block_size;
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t most = k == 0 && transposes ? room / std::min(axes[1].size, transposed_side) : room;
    const int64_t even = ceil_div(axes[k].size, std::max<int64_t>(axes[k].size / most, 1));
    axes[k].block = std::min(axes[k].size, round_up(even, even >= transposed_side / 2 ? 16 : 1));
    room = ceil_div(room, axes[k].block);
  }
  // A call for each tiny plane would cost more than its elements.
  const int64_t tiny_plane = transposes ? 64 : 512;
  if (axes[0].block * axes[1].block < tiny_plane)
    std::iter_swap(axes.begin() + 1,
                   std::ranges::max_element(axes.begin() + 1, axes.end(), {}, &Axis::block));
  return axes;
}

int64_t StridedCopy::count_blocks(const std::vector<Axis>& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= ceil_div(axis.size, axis.block);
  return count;
}

void StridedCopy::copy_block(const std::byte* from, std::byte* to, const Extents& extents,
                             size_t axis) const {
  if (axis == 1)
    return loop_({from, axes_[1].from, axes_[0].from}, {to, axes_[1].to, axes_[0].to}, extents[1],
                 extents[0]);
  for (int64_t k = 0; k < extents[axis]; ++k) {
    copy_block(from + (k * axes_[axis].from * element_size_), to + (k * axes_[axis].to * element_size_),
               extents, axis - 1);
  }
}

void StridedCopy::run(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  for (int64_t item = begin; item < end; ++item) {
    const std::byte* source = from;
    std::byte* target = to;
    Extents extents;
    int64_t rest = item;
    for (size_t k = 0; k < axes_.size(); ++k) {
      const Axis& axis = axes_[k];
      const int64_t blocks = ceil_div(axis.size, axis.block);
      const int64_t first = rest % blocks * axis.block;
      rest /= blocks;
      source += first * axis.from * element_size_;
      target += first * axis.to * element_size_;
      extents[k] = std::min(axis.block, axis.size - first);
    }
    copy_block(source, target, extents, axes_.size() - 1);
  }
}

}  // namespace graphrun::cpu
