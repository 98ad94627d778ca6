#include "tests/conformance/devices/cases.h"

#include <algorithm>

namespace graphrun::testing {

Strides channels_last(const Shape& shape) {
  return strides_in_order(shape, channels_last_order(static_cast<int>(shape.size())));
}

int Cluster::input(Argument argument) {
  inputs.push_back(std::move(argument));
  return static_cast<int>(inputs.size()) - 1;
}

int Cluster::add(Step::Kind kind, DType dtype, std::array<int, 3> args, Function function) {
  fused.steps.push_back({kind, dtype, function, args, OriginId(fused.steps.size())});
  return static_cast<int>(fused.steps.size()) - 1;
}

int Cluster::load(Argument argument) {
  const DType type = argument.value.dtype();
  return add(Step::Kind::load, type, {input(std::move(argument))});
}

int Cluster::apply(Function function, const std::vector<int>& args) {
  std::array<int, 3> steps{};
  std::ranges::copy(args, steps.begin());
  const bool compares = info(function).rule == ResultRule::boolean;
  return add(Step::Kind::apply, compares ? DType::boolean : dtype(args.back()), steps, function);
}

int Cluster::lookup(const Tensor& table, int step) {
  return add(Step::Kind::lookup, table.dtype(), {input(table), step});
}

Case Cluster::results(const std::vector<int>& steps) const {
  Fused whole = fused;
  for (const int step : steps) whole.results.push_back({step, fused.space});
  return {whole, inputs};
}

DType mostly_float32(Dice& dice) {
  return dice.between(0, 3) > 0 ? DType::float32 : dice.dtype(arithmetic_types);
}

Window random_window(Shape& data, Shape& size, Dice& dice) {
  Window window;
  const auto axes = dice.pick<int64_t>({1, 2, 2, 2, 3, 4});
  for (int64_t axis = 0; axis < axes; ++axis) {
    size.push_back(dice.between(1, axes > 2 ? 2 : 4));
    window.strides.push_back(dice.pick<int64_t>({1, 1, 2, 3}));
    window.dilations.push_back(dice.pick<int64_t>({1, 1, 2}));
    window.pads_before.push_back(dice.pick<int64_t>({0, 0, 1, 3}));
    window.pads_after.push_back(dice.pick<int64_t>({0, 0, 1, 2}));
    const int64_t least = (size.back() - 1) * window.dilations.back() + 1 - window.pads_before.back() -
                          window.pads_after.back();
    data.push_back(std::max<int64_t>(least, 1) + dice.between(0, axes > 2 ? 2 : 9));
  }
  return window;
}

Case one_function(Function function, const std::vector<Tensor>& args) {
  Cluster cluster(args[0].shape());
  std::vector<int> loads;
  for (const Tensor& arg : args) loads.push_back(cluster.load(arg));
  return cluster.results({cluster.apply(function, loads)});
}

}  // namespace graphrun::testing
