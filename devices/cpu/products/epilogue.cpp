#include "devices/cpu/products/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace graphrun::cpu {
namespace {

using enum Function;

/// Returns the post-op's second argument, if it is a constant scalar other than NaN.
std::optional<float> bound_of(const PostOp& op, std::span<const Operand> inputs) {
  const Operand& operand = inputs[op.input];
  if (op.spread != PostOp::Spread::scalar || !operand.constant) return std::nullopt;
  float bound = 0;
  std::memcpy(&bound, operand.constant.raw().data() + operand.offset * sizeof(float), sizeof(float));
  return std::isnan(bound) ? std::nullopt : std::optional(bound);
}

}  // namespace

bool is_supported(const PostOp& op) {
  constexpr std::array supported = {add,  sub,     mul,  div,       max,  min,       relu,
                                    tanh, sigmoid, gelu, gelu_tanh, silu, hard_swish};
  return !op.casts_input && std::ranges::count(supported, op.function) > 0;
}

std::vector<PostOp> supported_epilogue(const Fused& fused, std::span<const Operand> inputs) {
  std::vector<PostOp> ops = find_epilogue(fused, inputs);
  ops.erase(std::ranges::find_if_not(ops, is_supported), ops.end());
  return ops;
}

Epilogue::Epilogue(std::span<const PostOp> post_ops, std::span<const Operand> inputs, int64_t channel_count)
    : ops(post_ops.begin(), post_ops.end()), channels(channel_count) {
  const auto next_is = [&](Function function) { return !rest().empty() && rest()[0].function == function; };
  const auto take_addition = [&](PostOp::Spread spread) {
    return next_is(add) && rest()[0].spread == spread ? static_cast<int>(ops[in_registers++].input) : -1;
  };
  const auto take_bound = [&](float& bound, std::optional<float> value) {
    if (!value) return;
    bound = *value;
    clamps = true;
    ++in_registers;
  };
  bias = take_addition(PostOp::Spread::channel);
  addend = take_addition(PostOp::Spread::whole);
  if (next_is(relu) || next_is(max)) take_bound(low, next_is(relu) ? 0 : bound_of(rest()[0], inputs));
  if (next_is(min)) take_bound(high, bound_of(rest()[0], inputs));
}

}  // namespace graphrun::cpu
