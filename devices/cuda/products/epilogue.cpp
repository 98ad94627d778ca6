// ReLU is never taken. Ours keeps NaN; cuBLASLt promises nothing for it, and its TF32 kernels give 0.
#include "devices/cuda/products/epilogue.h"

#include <algorithm>
#include <cmath>

#include "core/device/head.h"
#include "core/ir/strides.h"

namespace graphrun::cuda {
namespace {

bool is_cast(const Step& step) { return step.kind == Step::Kind::apply && step.function == Function::cast; }

/// Follows the head's value from one step to the next, for as long as a library could do them.
class Chain {
 public:
  /// `result` is the type that the call would write, which those that it adds must have too.
  Chain(const Fused& fused, const KernelRequest& request, DType result)
      : fused_(fused),
        request_(request),
        product_(product_of(fused, result)),
        epilogue_(no_epilogue(fused)) {}

  std::optional<Epilogue> follow(Abilities abilities) {
    if (abilities.scale) advance(&Chain::take_scale);
    while (advance(&Chain::take_addend)) {
    }
    if (abilities.gelu) epilogue_.gelu = advance(&Chain::take_gelu);
    if (is_half(product_.dtype))
      return advance(&Chain::take_rounding) ? std::optional(epilogue_) : std::nullopt;
    // A kernel that must follow anyway does the arithmetic for nothing, and leaves the library a wider
    // choice.
    const bool finishes = fused_.results.size() == 1 && fused_.results[0].step == epilogue_.last_step;
    return finishes && epilogue_.last_step != no_epilogue(fused_).last_step ? std::optional(epilogue_)
                                                                            : std::nullopt;
  }

 private:
  bool advance(bool (Chain::*take)(const Step&)) {
    const std::optional<int> next = only_user(fused_, epilogue_.last_step);
    if (!next || fused_.steps[*next].kind != Step::Kind::apply || !(this->*take)(fused_.steps[*next]))
      return false;
    epilogue_.last_step = *next;
    return true;
  }

  const Step& other_argument(const Step& step) const {
    return fused_.steps[step.args[step.args[0] == epilogue_.last_step ? 1 : 0]];
  }

  bool take_scale(const Step& step) {
    const bool divides = step.function == Function::div && step.args[0] == epilogue_.last_step;
    if (!divides && step.function != Function::mul) return false;
    const Step& load = other_argument(step);
    if (load.kind != Step::Kind::load) return false;
    const Operand& input = request_.inputs[load.args[0]];
    if (!input.constant || !same_strides(input.shape, input.strides, Strides(input.shape.size())))
      return false;
    const double value = input.constant.double_at(input.offset);
    const double scale = divides ? 1 / value : value;
    // Only a power of two has an exact reciprocal. With a scale of 0, the library would not see a NaN.
    int exponent = 0;
    if (divides && std::abs(std::frexp(value, &exponent)) != 0.5) return false;
    if (!std::isnormal(static_cast<float>(scale))) return false;
    epilogue_.scale = scale;
    return true;
  }

  bool take_addend(const Step& step) {
    if (step.function != Function::add) return false;
    const Step* load = &other_argument(step);
    if (is_half(product_.dtype) && is_cast(*load)) load = &fused_.steps[load->args[0]];
    if (load->kind != Step::Kind::load || load->dtype != product_.dtype) return false;
    Operand per_channel{product_.dtype, product_.shape, Strides(product_.shape.size())};
    per_channel.strides[channel_axis(fused_)] = 1;
    const Operand& input = request_.inputs[load->args[0]];
    if (!epilogue_.bias && laid_out_as(input, per_channel)) {
      epilogue_.bias = load->args[0];
    } else if (!epilogue_.residual && laid_out_as(input, product_)) {
      epilogue_.residual = load->args[0];
    } else {
      return false;
    }
    return true;
  }

  bool take_gelu(const Step& step) { return step.function == Function::gelu_tanh; }
  bool take_rounding(const Step& step) { return is_cast(step) && step.dtype == product_.dtype; }

  const Fused& fused_;
  const KernelRequest& request_;
  Operand product_;
  Epilogue epilogue_;
};

}  // namespace

Epilogue no_epilogue(const Fused& fused) {
  const auto head = std::ranges::find(fused.steps, Step::Kind::head, &Step::kind);
  return {.last_step = static_cast<int>(head - fused.steps.begin())};
}

std::optional<Epilogue> find_epilogue(const Fused& fused, const KernelRequest& request, Abilities abilities) {
  if (std::ranges::count(fused.steps, Step::Kind::head, &Step::kind) != 1) return std::nullopt;
  const DType factors = request.inputs[0].dtype;
  const std::optional<Epilogue> epilogue = Chain(fused, request, factors).follow(abilities);
  return epilogue || !is_half(factors) ? epilogue : Chain(fused, request, DType::float32).follow(abilities);
}

std::optional<Strides> strides_in(const Operand& operand, const Shape& shape) {
  const std::optional<Layout> layout =
      layout_of_view({Reshape{static_dims(shape)}}, operand.shape, {.strides = operand.strides});
  return layout ? std::optional(layout->strides) : std::nullopt;
}

bool laid_out_as(const Operand& operand, const Operand& other) {
  const std::optional<Strides> strides = strides_in(operand, other.shape);
  return strides && same_strides(other.shape, *strides, other.strides);
}

}  // namespace graphrun::cuda
