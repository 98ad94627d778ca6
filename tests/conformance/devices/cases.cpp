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

}  // namespace graphrun::testing
