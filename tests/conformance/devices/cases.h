// Ways to make up cases.
#pragma once

#include "core/ir/strides.h"
#include "tests/conformance/devices/harness.h"
#include "tests/support/dice.h"

namespace graphrun::testing {

Strides channels_last(const Shape& shape);

DType mostly_float32(Dice& dice);

/// Appends spatial axes to `data`, and returns a window of `size` that fits on them.
Window random_window(Shape& data, Shape& size, Dice& dice);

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

Case one_function(Function function, const std::vector<Tensor>& args);

/// CUDA's functions are within 5 units in the last place of the truth, and the host's within about 1.
inline constexpr int cuda_library_ulps = 6;

inline constexpr DTypes real_types = DTypes(DType::float32) | DType::float64;
inline constexpr DTypes arithmetic_types = real_types | integer_types;

}  // namespace graphrun::testing
