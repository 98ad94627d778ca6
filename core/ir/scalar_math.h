// What each Function means for one element. Every function is defined for all arguments, even those that
// fails() reports, and the cheap ones have no branches, so that a loop over them vectorises.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string>
#include <type_traits>

#include "core/ir/primitive.h"
#include "core/tensor/convert.h"

namespace graphrun::scalar {

/// The type in which arithmetic on T is free of undefined behaviour: for integers, it wraps.
template <typename T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) <= sizeof(uint32_t), uint32_t, uint64_t>>;

// gelu_tanh(x) is x * sigmoid(x * (gelu_linear + gelu_cubic * x^2)).
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = gelu_linear * 0.044715;

template <typename T>
constexpr bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <typename T>
constexpr bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <typename T>
constexpr T negate(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

/// Computes the functions of several operations in double, so that a float result is rounded only once.
template <Function F>
inline double composite(double x) {
  using enum Function;
  if constexpr (F == sigmoid) return 1 / (1 + std::exp(-x));
  if constexpr (F == gelu) return x * (0.5 * std::erfc(-x / std::numbers::sqrt2));
  if constexpr (F == gelu_tanh) return x * composite<sigmoid>(x * (gelu_linear + gelu_cubic * x * x));
  if constexpr (F == silu) return x * composite<sigmoid>(x);
  if constexpr (F == softplus) return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
}

template <Function F, typename T>
inline T of_float(T x) {
  using enum Function;
  // clang-format off
  if constexpr (F == floor) return std::floor(x);
  else if constexpr (F == ceil) return std::ceil(x);
  else if constexpr (F == round) return std::nearbyint(x);
  else if constexpr (F == sqrt) return std::sqrt(x);
  else if constexpr (F == exp) return std::exp(x);
  else if constexpr (F == expm1) return std::expm1(x);
  else if constexpr (F == log) return std::log(x);
  else if constexpr (F == tanh) return std::tanh(x);
  else if constexpr (F == erf) return std::erf(x);
  else if constexpr (F == sin) return std::sin(x);
  else if constexpr (F == cos) return std::cos(x);
  else if constexpr (F == tan) return std::tan(x);
  else if constexpr (F == asin) return std::asin(x);
  else if constexpr (F == acos) return std::acos(x);
  else if constexpr (F == atan) return std::atan(x);
  else if constexpr (F == sinh) return std::sinh(x);
  else if constexpr (F == cosh) return std::cosh(x);
  else if constexpr (F == asinh) return std::asinh(x);
  else if constexpr (F == acosh) return std::acosh(x);
  else if constexpr (F == atanh) return std::atanh(x);
  else if constexpr (F == hard_swish) return x * std::min(std::max((x * T(1.0 / 6)) + T(0.5), T(0)), T(1));
  else return static_cast<T>(composite<F>(x));
  // clang-format on
}

/// Divides and truncates, as C does. A divisor of 0 counts as 1.
template <typename T>
constexpr T quotient(T a, T b) {
  if (is_negative(b) && b == static_cast<T>(-1)) return negate(a);
  return b == 0 ? a : static_cast<T>(a / b);
}

template <typename T>
constexpr T remainder(T a, T b) {
  return b == 0 || (is_negative(b) && b == static_cast<T>(-1)) ? T{0} : static_cast<T>(a % b);
}

template <typename T>
constexpr T modulus(T a, T b) {
  const T rest = remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? static_cast<T>(rest + b) : rest;
}

/// A negative exponent gives the true value truncated, and 0 for a base of 0.
template <typename T>
constexpr T power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
  Wrapping<T> result = 1;
  auto square = static_cast<Wrapping<T>>(base);
  for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1U, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return static_cast<T>(result);
}

/// Applies a function of one argument, other than cast, which is convert(). Callers widen 16-bit floats to
/// float, and round each result back.
template <Function F, typename T>
inline auto apply(T x) {
  using enum Function;
  // clang-format off
  if constexpr (F == Function::is_nan) return scalar::is_nan(x);
  else if constexpr (F == neg) return negate(x);
  else if constexpr (F == abs && std::is_floating_point_v<T>) return std::abs(x);
  else if constexpr (F == abs) return is_negative(x) ? negate(x) : x;
  else if constexpr (F == sign) return x > 0 ? T{1} : (is_negative(x) ? static_cast<T>(-1) : x);
  else if constexpr (F == relu) return x < 0 ? T{0} : x;
  else return of_float<F>(x);
  // clang-format on
}

template <Function F, typename T>
inline auto apply(T a, T b) {
  using enum Function;
  using W = Wrapping<T>;
  [[maybe_unused]] constexpr bool real = std::is_floating_point_v<T>;
  [[maybe_unused]] constexpr W width = 8 * sizeof(T);
  // clang-format off
  if constexpr (F == add) return static_cast<T>(W(a) + W(b));
  else if constexpr (F == sub) return static_cast<T>(W(a) - W(b));
  else if constexpr (F == mul) return static_cast<T>(W(a) * W(b));
  else if constexpr (F == div && real) return a / b;
  else if constexpr (F == div) return quotient(a, b);
  else if constexpr (F == mod) return modulus(a, b);
  else if constexpr (F == rem && real) return std::fmod(a, b);
  else if constexpr (F == rem) return remainder(a, b);
  else if constexpr (F == pow && real) return std::pow(a, b);
  else if constexpr (F == pow) return power(a, b);
  else if constexpr (F == max) return scalar::is_nan(a) ? a : (a > b ? a : b);
  else if constexpr (F == min) return scalar::is_nan(a) ? a : (a < b ? a : b);
  else if constexpr (F == bit_and) return static_cast<T>(a & b);
  else if constexpr (F == bit_or) return static_cast<T>(a | b);
  else if constexpr (F == bit_xor) return static_cast<T>(a ^ b);
  else if constexpr (F == shift_left) return static_cast<T>(b < width ? W(a) << (b % width) : 0);
  else if constexpr (F == shift_right) return static_cast<T>(b < width ? W(a) >> (b % width) : 0);
  else if constexpr (F == equal) return a == b;
  else if constexpr (F == less) return a < b;
  else if constexpr (F == less_equal) return a <= b;
  else if constexpr (F == wrap_index) return static_cast<T>(W(a) + (a < 0 ? W(b) : W{0}));
  // clang-format on
}

template <typename T>
inline T multiply_add(T a, T b, T sum) {
  return apply<Function::add>(sum, apply<Function::mul>(a, b));
}

/// Returns whether these arguments are an error. Call it only for a function and type that can_fail().
template <Function F, typename T>
constexpr bool fails(T a, T b) {
  if constexpr (F == Function::wrap_index) {
    const T wrapped = apply<F>(a, b);
    return (wrapped < 0) | (wrapped >= b);
  } else {
    return b == 0;
  }
}

inline std::string index_failure(int64_t index, int64_t bound) {
  return "index " + std::to_string(index) + " is out of range for an axis of size " + std::to_string(bound);
}

/// Returns the message for arguments that fails() reports.
inline std::string failure(Function function, int64_t a, int64_t b) {
  return function == Function::wrap_index ? index_failure(a, b) : "division by zero";
}

/// Resolves `index` on an axis of size `bound`, counting from the end if negative. Fails if out of range.
inline int64_t checked_index(int64_t index, int64_t bound) {
  if (fails<Function::wrap_index>(index, bound)) [[unlikely]]
    fail("{}", index_failure(index, bound));
  return apply<Function::wrap_index>(index, bound);
}

template <typename T>
constexpr T identity(Combiner combiner) {
  using Limits = std::numeric_limits<T>;
  switch (combiner) {
    case Combiner::sum: return T{0};
    case Combiner::product: return T{1};
    case Combiner::max: return Limits::has_infinity ? negate(Limits::infinity()) : Limits::lowest();
    default: return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }
}

/// This branches on `combiner` at each call, so it is for loops that need not be fast.
template <typename T>
inline T combine(Combiner combiner, T a, T b) {
  switch (combiner) {
    case Combiner::sum: return apply<Function::add>(a, b);
    case Combiner::product: return apply<Function::mul>(a, b);
    case Combiner::max: return apply<Function::max>(a, b);
    default: return apply<Function::min>(a, b);
  }
}

/// Defines Sort's ascending order, in which NaN comes last.
template <typename T>
constexpr bool sorts_before(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

/// Whether `later` takes the place of `best`. NaN wins, as in max and min.
template <typename T>
constexpr bool displaces(const ArgReduce& how, T later, T best) {
  if (is_nan(best)) return how.last_of_ties && is_nan(later);
  if (later == best) return how.last_of_ties;
  return is_nan(later) || (later > best) == (how.combiner == Combiner::max);
}

}  // namespace graphrun::scalar
