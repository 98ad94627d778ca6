// A shape seen as three axes, around the ones that a primitive works along.
#pragma once

#include "core/tensor/shape.h"

namespace graphrun {

struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;  ///< The product of the axes [first_axis, end_axis).
  int64_t inner = 1;

  AxisSplit(std::span<const int64_t> shape, int first_axis, int end_axis) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      (axis < first_axis ? outer : axis < end_axis ? length : inner) *= shape[axis];
    }
  }

  AxisSplit(std::span<const int64_t> shape, int axis) : AxisSplit(shape, axis, axis + 1) {}

  /// Returns how many lines run along the middle axis.
  int64_t lines() const { return outer * inner; }

  /// Returns the row-major position of element `k` of a line.
  int64_t at(int64_t line, int64_t k) const { return (line / inner * length + k) * inner + line % inner; }
};

}  // namespace graphrun
