// Copies between two layouts of one shape, in blocks that use whole cache lines on both sides.
#pragma once

#include <array>
#include <vector>

#include "devices/cpu/simd/loops.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {

class StridedCopy {
 public:
  /// `shape` must have at least one element.
  StridedCopy(DType dtype, const Shape& shape, const Strides& from, const Strides& to);

  int64_t blocks() const { return blocks_; }

  /// Copies the blocks [begin, end), each of which holds a few thousand elements or all of them.
  void run(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;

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

  /// Copies the part of a block that the axes up to `axis` span.
  void copy_block(const std::byte* from, std::byte* to, const Extents& extents, size_t axis) const;

  std::vector<Axis> axes_;  ///< A block's columns, then its rows, then the rest from the innermost out.
  int64_t element_size_;
  CopyLoop loop_;
  int64_t blocks_;
};

}  // namespace graphrun::cpu
