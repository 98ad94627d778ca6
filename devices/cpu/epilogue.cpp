#include "devices/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/device/head.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {
namespace {

using enum Function;

std::optional<PostOp::Spread> spread_of(const Operand& input, const Operand& product, int channels) {
  const Walk walk(input);
  Strides strides(product.shape.size());
  if (walk == Walk(product.shape, strides)) return PostOp::Spread::scalar;
  strides[channels] = 1;
  if (walk == Walk(product.shape, strides)) return PostOp::Spread::channel;
  return walk == Walk(product) ? std::optional(PostOp::Spread::whole) : std::nullopt;
}

bool is_among(Function function, std::initializer_list<Function> functions) {
  return std::ranges::find(functions, function) != functions.end();
}

/// The step `user` as a post-op on the step `value`.
std::optional<PostOp> as_post_op(const Fused& fused, std::span<const Operand> inputs, int value, int user) {
  const Step& step = fused.steps[user];
  if (step.kind != Step::Kind::apply) return std::nullopt;
  if (is_among(step.function, {relu, tanh, sigmoid, gelu, gelu_tanh, silu})) return PostOp{step.function};
  const bool first = step.args[0] == value;
  if (!is_among(step.function, {add, mul, max, min}) && !(first && is_among(step.function, {sub, div})))
    return std::nullopt;
  const Step& other = fused.steps[step.args[first ? 1 : 0]];
  if (other.kind != Step::Kind::load) return std::nullopt;
  const auto input = static_cast<size_t>(other.args[0]);
  const auto spread = spread_of(inputs[input], product_of(fused, step.dtype), channel_axis(fused));
  return spread ? std::optional(PostOp{step.function, input, *spread}) : std::nullopt;
}

/// The second argument, if it is one number that is known now.
std::optional<float> bound_of(const PostOp& op, std::span<const Operand> inputs) {
  const Operand& operand = inputs[op.input];
  if (op.spread != PostOp::Spread::scalar || !operand.constant) return std::nullopt;
  float bound = 0;
  std::memcpy(&bound, operand.constant.raw().data() + operand.offset * sizeof(float), sizeof(float));
  return std::isnan(bound) ? std::nullopt : std::optional(bound);
}

}  // namespace

PostOps find_post_ops(const Fused& fused, std::span<const Operand> inputs) {
  const auto head = std::ranges::find(fused.steps, Step::Kind::head, &Step::kind);
  PostOps found{.steps = {static_cast<int>(head - fused.steps.begin())}};
  if (std::ranges::count(fused.steps, Step::Kind::head, &Step::kind) != 1) return found;
  while (const std::optional<int> user = only_user(fused, found.steps.back())) {
    const std::optional<PostOp> op = as_post_op(fused, inputs, found.steps.back(), *user);
    if (!op) break;
    found.ops.push_back(*op);
    found.steps.push_back(*user);
  }
  return found;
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
