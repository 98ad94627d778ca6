// Ways to make up cases.
#pragma once

#include <random>

#include "tests/conformance/devices/harness.h"

namespace graphrun::testing {

/// Strides with no gaps, the axes in `order` from the outermost.
Strides strides_in_order(const Shape& shape, const Axes& order);
Strides channels_last(const Shape& shape);

/// Builds a Fused, and its inputs, step by step. Each step's origin is its index.
class Cluster {
 public:
  explicit Cluster(const Shape& space) { fused.space = static_dims(space); }

  int input(Argument argument);
  int add(Step::Kind kind, DType dtype, std::array<int, 3> args = {}, Function function = {});
  int load(Argument argument);
  int apply(Function function, const std::vector<int>& args);
  int cast(int step, DType dtype) { return add(Step::Kind::apply, dtype, {step}, Function::cast); }
  int lookup(const Tensor& table, int step);
  DType dtype(int step) const { return fused.steps[step].dtype; }

  Case results(const std::vector<int>& steps) const;

  Fused fused;
  std::vector<Argument> inputs;
};

/// Seeded choices.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool flip() { return between(0, 1) == 1; }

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

inline constexpr DTypes real_types = DTypes(DType::float32) | DType::float64;
inline constexpr DTypes arithmetic_types = real_types | integer_types;

}  // namespace graphrun::testing
