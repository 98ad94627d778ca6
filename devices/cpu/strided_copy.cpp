#include "devices/cpu/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace graphrun::cpu {

StridedCopy::StridedCopy(const KernelRequest& request, DType dtype, const Shape& shape, const Strides& from,
                         const Strides& to)
    : axes_(blocked_axes(shape, from, to)),
      element_size_(size_of(dtype)),
      loop_(copy_loop(dtype)),
      work_(request, count_blocks(axes_), axes_[0].block * axes_[1].block) {}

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
  constexpr int64_t transposed_width = 32;
  const auto contiguous = std::ranges::find(axes, 1, &Axis::from);
  const bool transposes = std::abs(axes[0].from) > 1 && contiguous != axes.end();
  if (transposes) std::rotate(axes.begin() + 1, contiguous, contiguous + 1);
  axes[1].block =
      std::min(axes[1].size, block_size / std::min(axes[0].size, transposes ? transposed_width : block_size));
  axes[0].block = std::min(axes[0].size, block_size / axes[1].block);
  return axes;
}

int64_t StridedCopy::count_blocks(const std::vector<Axis>& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= ceil_div(axis.size, axis.block);
  return count;
}

void StridedCopy::run(const std::byte* from, std::byte* to, const Workspace& workspace) const {
  work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
    for (int64_t item = begin; item < end; ++item) {
      Plane<const std::byte> source{from, axes_[1].from, axes_[0].from};
      Plane<std::byte> target{to, axes_[1].to, axes_[0].to};
      std::array<int64_t, 2> extent{};
      int64_t rest = item;
      for (size_t k = 0; k < axes_.size(); ++k) {
        const Axis& axis = axes_[k];
        const int64_t blocks = ceil_div(axis.size, axis.block);
        const int64_t first = rest % blocks * axis.block;
        rest /= blocks;
        source.data += first * axis.from * element_size_;
        target.data += first * axis.to * element_size_;
        if (k < extent.size()) extent[k] = std::min(axis.block, axis.size - first);
      }
      loop_(source, target, extent[1], extent[0]);
    }
  });
}

}  // namespace graphrun::cpu
