#include "devices/cuda/codegen/key_limits.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/ir/clusters.h"

namespace graphrun::cuda {
namespace {

bool is_call_of(const Step& step, Function function) {
  return step.kind == Step::Kind::apply && step.function == function;
}

bool repeats_on(const Operand& operand, size_t axes) {
  for (size_t axis = 0; axis < axes; ++axis) {
    if (operand.shape[axis] != 1 && operand.strides[axis] != 0) return false;
  }
  return true;
}

/// `shows` is what the comparison `test` gives for a key that counts.
std::optional<KeyLimit> limit_of(const Fused& scores, const Step& test, bool shows,
                                 std::span<const Operand> inputs) {
  if (!is_call_of(test, Function::less) && !is_call_of(test, Function::less_equal)) return std::nullopt;
  const auto loads_rows = [&](const Step& step) {
    if (step.kind != Step::Kind::load || step.dtype != DType::int64) return false;
    const Shape& shape = inputs[step.args[0]].shape;
    return !shape.empty() && shape.back() == scores.space.back().size();
  };
  for (const int k : {0, 1}) {
    const Step& positions = scores.steps[test.args[k]];
    const Step& limits = scores.steps[test.args[1 - k]];
    if (!loads_rows(positions) || !loads_rows(limits)) continue;
    const Operand& by_key = inputs[positions.args[0]];
    if (!repeats_on(by_key, by_key.shape.size() - 1) || inputs[limits.args[0]].strides.back() != 0) continue;
    return KeyLimit{static_cast<size_t>(positions.args[0]), static_cast<size_t>(limits.args[0]),
                    shows == (k == 0), shows == (test.function == Function::less_equal)};
  }
  return std::nullopt;
}

}  // namespace

double number_loaded_by(const Step& step, std::span<const Operand> inputs) {
  if (step.kind != Step::Kind::load) return NAN;
  const Operand& operand = inputs[step.args[0]];
  const bool is_one_number = operand.constant && repeats_on(operand, operand.shape.size());
  return is_one_number ? operand.constant.double_at(operand.offset) : NAN;
}

std::vector<KeyLimit> key_limits(const Attention& attention, std::span<const Operand> inputs) {
  const Fused& scores = *attention.scores.cluster;
  std::vector<KeyLimit> limits;
  for (const Step* step = &scores.steps[scores.results[0].step]; is_float(step->dtype);) {
    if (is_call_of(*step, Function::cast)) {
      step = &scores.steps[step->args[0]];
      continue;
    }
    if (!is_call_of(*step, Function::select)) break;
    const bool shows = number_loaded_by(scores.steps[step->args[2]], inputs) == -INFINITY;
    if (!shows && number_loaded_by(scores.steps[step->args[1]], inputs) != -INFINITY) break;
    if (const std::optional<KeyLimit> limit = limit_of(scores, scores.steps[step->args[0]], shows, inputs))
      limits.push_back(*limit);
    step = &scores.steps[step->args[shows ? 1 : 2]];
  }
  return limits;
}

bool keeps_zero_weights(const Primitive& attention, std::span<const Operand> inputs) {
  if (!std::get<Attention>(attention).weights) return true;
  const PlacedPart part = parts_of(attention)[1];
  return std::ranges::all_of(part.cluster->steps, [&](const Step& step) {
    if (step.kind == Step::Kind::load)
      return step.args[0] == 0 || number_loaded_by(step, inputs.subspan(part.offset)) == 0;
    return is_call_of(step, Function::cast) || is_call_of(step, Function::is_nan) ||
           is_call_of(step, Function::select);
  });
}

}  // namespace graphrun::cuda
