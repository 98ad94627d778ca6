// Seeded choices of numbers, types, shapes and tensors.
#pragma once

#include <random>
#include <vector>

#include "core/tensor/tensor.h"

namespace graphrun::testing {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool flip() { return between(0, 1) == 1; }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }

  template <typename T>
  T pick(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }

  DType dtype(DTypes allowed);
  Shape shape(int rank, int64_t most_elements);
  Axes order(size_t rank);
  /// Any order of axes, with gaps, repeats and reversals.
  Strides strides(const Shape& shape);

  /// Sums of products of small whole numbers are exact in any order.
  Tensor whole(DType dtype, const Shape& shape, int64_t low = -3, int64_t high = 3);
  Tensor normal(DType dtype, const Shape& shape, double scale = 1);
  /// Numbers of every magnitude, and the type's special ones.
  Tensor awkward(DType dtype, const Shape& shape);

 private:
  std::mt19937_64 engine_;
};

std::vector<DType> each_of(DTypes types);

}  // namespace graphrun::testing
