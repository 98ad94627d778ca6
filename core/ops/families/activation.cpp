// The activation functions that take more than one scalar function, or a choice of one.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

Term expm1(Term x) { return map(Function::expm1, {x}); }
Term elu_of(Term x, double alpha) { return where(less(x, 0), affine(expm1(x), alpha), x); }
Term hard_sigmoid_of(Term x, double alpha, double beta) { return clamp(affine(x, alpha, beta), 0, 1); }

Term elu(const Call& call) { return elu_of(call.input(0), call.real("alpha", 1)); }

Term selu(const Call& call) {
  const Term unscaled = elu_of(call.input(0), call.real("alpha", 1.67326319217681884765625));
  return affine(unscaled, call.real("gamma", 1.05070102214813232421875));
}

Term celu(const Call& call) {
  const Term x = call.input(0);
  const double alpha = call.real("alpha", 1);
  return max(x, 0) + min(affine(expm1(affine(x, 1 / alpha)), alpha), 0);
}

Term leaky_relu(const Call& call) {
  const Term x = call.input(0);
  return where(less(x, 0), x * call.real("alpha", 0.01), x);
}

Term parametric_relu(const Call& call) {
  const Term x = call.input(0);
  return where(less(x, 0), x * broadcast(call.input(1), x.dims()), x);
}

Term thresholded_relu(const Call& call) {
  const Term x = call.input(0);
  return where(less(call.real("alpha", 1), x), x, 0);
}

Term hard_sigmoid(const Call& call) {
  return hard_sigmoid_of(call.input(0), call.real("alpha", 0.2), call.real("beta", 0.5));
}

Term hard_swish(const Call& call) {
  const Term x = call.input(0);
  return x * hard_sigmoid_of(x, 1.0 / 6, 0.5);
}

Term swish(const Call& call) {
  const Term x = call.input(0);
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? map(Function::silu, {x}) : x * map(Function::sigmoid, {x * alpha});
}

Term mish(const Call& call) {
  const Term x = call.input(0);
  return x * map(Function::tanh, {map(Function::softplus, {x})});
}

Term gelu(const Call& call) {
  const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return map(exact ? Function::gelu : Function::gelu_tanh, {call.input(0)});
}

/// Returns the activation of input 0, times input 1.
template <Term (*activation)(const Call&)>
Term gated(const Call& call) {
  require_shape(call.input(1), call.input(0).dims(), "B, like A,");
  return activation(call) * call.input(1);
}

Term softsign(const Call& call) {
  const Term x = call.input(0);
  return x / (abs(x) + 1);
}

Term shrink(const Call& call) {
  const Term given = call.input(0);
  const Term x = is_integer(given.dtype()) ? cast(given, DType::float64) : given;
  const double bias = call.real("bias");
  const double limit = call.real("lambd", 0.5);
  const Term above = where(less(limit, x), affine(x, 1, -bias), 0);
  return cast(where(less(x, -limit), affine(x, 1, bias), above), given.dtype());
}

}  // namespace

Operators activation_operators() {
  return {
      {"Elu", 6, float_types, {"X"}, {"alpha"}, elu, Work::widened},
      {"Selu", 6, float_types, {"X"}, {"alpha", "gamma"}, selu, Work::widened},
      {"Celu", 12, float_types, {"X"}, {"alpha"}, celu, Work::widened},
      {"LeakyRelu", 6, float_types, {"X"}, {"alpha"}, leaky_relu, Work::widened},
      {"PRelu", 7, number_types, {"X", "slope"}, {}, parametric_relu},
      {"ThresholdedRelu", 10, float_types, {"X"}, {"alpha"}, thresholded_relu, Work::widened},
      {"HardSigmoid", 6, float_types, {"X"}, {"alpha", "beta"}, hard_sigmoid, Work::widened},
      {"HardSwish", 14, float_types, {"X"}, {}, hard_swish, Work::widened},
      {"Swish", 24, float_types, {"X"}, {"alpha"}, swish, Work::widened},
      {"Mish", 18, float_types, {"X"}, {}, mish, Work::widened},
      {"Gelu", 20, float_types, {"X"}, {"approximate"}, gelu},
      {"SwiGLU", 28, float_types, {"A", "B"}, {"alpha"}, gated<swish>, Work::widened},
      {"GeGLU", 29, float_types, {"A", "B"}, {"approximate"}, gated<gelu>, Work::widened},
      {"Softsign", 1, float_types, {"input"}, {}, softsign, Work::widened},
      {"Shrink", 9, number_types, {"input"}, {"bias", "lambd"}, shrink, Work::widened},
  };
}

}  // namespace graphrun::ops
