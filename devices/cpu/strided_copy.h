// Copies between two layouts of one shape, in blocks that use whole cache lines on both sides.
#pragma once

#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {

class StridedCopy {
 public:
  /// `shape` must have at least one element.
  StridedCopy(const KernelRequest& request, DType dtype, const Shape& shape, const Strides& from,
              const Strides& to);

  /// Uses no scratch memory.
  void run(const std::byte* from, std::byte* to, const Workspace& workspace) const;

 private:
  struct Axis {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 0;
    int64_t block = 1;  ///< How much of the axis one item of work covers.
  };

  /// No axis has a size of 1, so there are fewer axes than a count has bits.
  using Extents = std::array<int64_t, 64>;

  static std::vector<Axis> blocked_axes(const Shape& shape, const Strides& from, const Strides& to);
  static int64_t count_blocks(const std::vector<Axis>& axes);
  static int64_t block_elements(const std::vector<Axis>& axes);

  /// Copies the part of a block that the axes up to `axis` span.
  void copy_block(const std::byte* from, std::byte* to, const Extents& extents, size_t axis) const;

  std::vector<Axis> axes_;  ///< A block's columns, then its rows, then the rest from the innermost out.
  int64_t element_size_;
  CopyLoop loop_;
  Work work_;
};

}  // namespace graphrun::cpu
