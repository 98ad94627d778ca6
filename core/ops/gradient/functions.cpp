// The derivatives of the scalar functions.
#include <algorithm>
#include <numbers>

#include "core/ir/scalar_math.h"
#include "core/ops/gradient/rules.h"

namespace graphrun::ops {
namespace {

Term sigmoid_of(Term x) { return map(Function::sigmoid, {x}); }

Term gelu_slope(Term x) {
  using namespace std::numbers;  // NOLINT(google-build-using-namespace): it holds only constants.
  const Term below = affine(map(Function::erf, {x * (1 / sqrt2)}), 0.5, 0.5);
  return below + x * exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
}

Term tanh_gelu_slope(Term x) {
  // Beyond this bound the slope is 0 or 1, and the square could overflow.
  constexpr double bound = 30;
  x = clamp(x, -bound, bound);
  const Term square = x * x;
  const Term gate = sigmoid_of(x * affine(square, scalar::gelu_cubic, scalar::gelu_linear));
  return gate + gate * (1 - gate) * x * affine(square, 3 * scalar::gelu_cubic, scalar::gelu_linear);
}

/// Returns the adjoint of `x`, given the adjoint `g` of y = function(x).
Term through_unary(Function function, Term x, Term y, Term g) {
  switch (function) {
    case Function::cast: return cast(g, x.dtype());
    case Function::neg: return -g;
    case Function::abs: return g * map(Function::sign, {x});
    // The result is read in place of `x`, which a product's epilogue then need not store.
    case Function::relu: return where(less_equal(y, 0), 0, g);
    case Function::sqrt: return g / (y + y);
    case Function::exp: return g * y;
    case Function::expm1: return g * exp(x);
    case Function::log: return g / x;
    case Function::tanh: return g * (1 - y * y);
    case Function::sigmoid: return g * (y * (1 - y));
    case Function::erf: return g * (exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
    case Function::gelu: return g * gelu_slope(x);
    case Function::gelu_tanh: return g * tanh_gelu_slope(x);
    case Function::silu: {
      const Term gate = sigmoid_of(x);
      return g * (gate + y * (1 - gate));
    }
    case Function::softplus: return g * sigmoid_of(x);
    case Function::sin: return g * map(Function::cos, {x});
    case Function::cos: return -(g * map(Function::sin, {x}));
    case Function::tan: return g * (y * y + 1);
    case Function::asin: return g / sqrt((1 - x) * (x + 1));
    case Function::acos: return -(g / sqrt((1 - x) * (x + 1)));
    case Function::atan: return g / (x * x + 1);
    case Function::sinh: return g * map(Function::cosh, {x});
    case Function::cosh: return g * map(Function::sinh, {x});
    case Function::asinh: return g / sqrt(x * x + 1);
    case Function::acosh: return g / sqrt((x - 1) * (x + 1));
    case Function::atanh: return g / ((1 - x) * (x + 1));
    default: GRAPHRUN_UNREACHABLE();
  }
}

/// The winner of a max or a min gets the adjoint. In a tie, each argument gets half.
Term share_of_winner(Term loses, Term ties, Term g) { return where(loses, 0, where(ties, g * 0.5, g)); }

/// Returns the adjoint of argument `k`, given the adjoint `g` of y = function(arguments).
Term through_function(Function function, const Terms& arguments, Term y, Term g, size_t k) {
  if (arguments.size() == 1) return through_unary(function, arguments[0], y, g);
  const Term a = arguments[0];
  const Term b = arguments[1];
  const Term own = arguments[k];
  const Term other = k == 0 ? b : a;
  switch (function) {
    case Function::add: return g;
    case Function::sub: return k == 0 ? g : -g;
    case Function::mul: return g * other;
    case Function::div: return k == 0 ? g / b : -(g * y / b);
    case Function::rem: return k == 0 ? g : g * round((y - a) / b);
    // x^0 and 0^x are constants, although their formulas multiply 0 by an infinity.
    case Function::pow:
      if (k == 1) return g * (y * log(where(equal(a, 0), 1, a)));
      return g * (b * map(Function::pow, {where(equal(a, 0) & equal(b, 0), 1, a), b - 1}));
    case Function::max: return share_of_winner(less(own, other), equal(a, b), g);
    case Function::min: return share_of_winner(less(other, own), equal(a, b), g);
    case Function::select: return k == 1 ? where(a, g, 0) : where(a, 0, g);
    default: GRAPHRUN_UNREACHABLE();
  }
}

/// Returns whether the function's rule turns an adjoint of 0 into 0, whatever its arguments are.
bool keeps_zeros(Function function) {
  using enum Function;
  return function == cast || function == neg || function == relu || function == add || function == sub ||
         function == max || function == min || function == select;
}

}  // namespace

bool is_flat(const Primitive& primitive) {
  using enum Function;
  const auto* how = std::get_if<Map>(&primitive);
  return how != nullptr &&
         std::ranges::count(std::array{sign, floor, ceil, round, bit_cast}, how->function) > 0;
}

Term without_unused_nans(Term x, Term adjoint) {
  return where(map(Function::is_nan, {x}) & equal(adjoint, 0), 0, x);
}

Term derivative(const Map& how, const Backward& node, size_t k) {
  const auto [g, order] = as_transposed(node.adjoint);
  const Axes back = inverse_of(order);
  Terms arguments;
  for (const Term input : node.inputs) arguments.push_back(permute(input, back));
  const Term result = through_function(how.function, arguments, permute(node.results[0], back), g, k);
  return transpose(node.masked && !keeps_zeros(how.function) ? without_unused_nans(result, g) : result,
                   order);
}

}  // namespace graphrun::ops
