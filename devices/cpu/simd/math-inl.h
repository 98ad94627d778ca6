// These transcendental functions take vectors of any float32 values. The relative error is below 1e-6, except
// in the far negative tail of gelu_tanh, where the exponential magnifies its argument's rounding. The
// coefficients are minimax fits for relative error over the ranges stated. The two functions of float64 are
// within 4 units in the last place.
//
// Highway includes this file once for each instruction set.
#if defined(GRAPHRUN_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHRUN_CPU_MATH_INL_H
#undef GRAPHRUN_CPU_MATH_INL_H
#else
#define GRAPHRUN_CPU_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>

#include "core/ir/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace math {

using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

HWY_INLINE Floats all(float value) { return hn::Set(Tag(), value); }

// These keep a NaN. On x86, Min and Max give their second argument unless the comparison holds.
#if HWY_ARCH_X86
HWY_INLINE Floats at_least(Floats x, float bound) { return hn::Max(all(bound), x); }
HWY_INLINE Floats at_most(Floats x, float bound) { return hn::Min(all(bound), x); }
#else
HWY_INLINE Floats at_least(Floats x, float bound) { return hn::IfThenElse(x < all(bound), all(bound), x); }
HWY_INLINE Floats at_most(Floats x, float bound) { return hn::IfThenElse(x > all(bound), all(bound), x); }
#endif

/// The constant term comes first.
template <size_t Count>
HWY_INLINE Floats polynomial(Floats x, const std::array<float, Count>& coefficients) {
  Floats sum = all(coefficients.back());
#pragma GCC unroll 8
  for (size_t k = 2; k <= Count; ++k) sum = hn::MulAdd(sum, x, all(coefficients[Count - k]));
  return sum;
}

inline constexpr float near_zero = 0.35F;

HWY_INLINE Floats expm1_near_zero(Floats x) {
  constexpr std::array rest = {0.5F, 0.16666573F, 0.04166686F, 0.008363733F, 0.0013901531F};
  return hn::MulAdd(x * x, polynomial(x, rest), x);
}

inline constexpr float ln2_high = 0x1.63p-1F;  // It has few bits, so that its product with a power is exact.
inline constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);

/// From here down the exponential is 0 without an underflow, which is slow on some processors.
inline constexpr float vanishing = -111;

/// Holds the whole number n that is nearest to x / ln(2).
struct Power {
  static constexpr int bias = 160;  ///< This is -n at `vanishing`.
  static constexpr float rounder = 0x1.8p23F + bias;

  Floats rounded;  ///< Its last bits are n + bias.
  Floats n;

  HWY_INLINE explicit Power(Floats x)
      : rounded(hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(rounder))), n(rounded - all(rounder)) {}

  /// Returns x - n ln(2).
  HWY_INLINE Floats rest_of(Floats x) const {
    return hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), x));
  }
};

HWY_INLINE Floats exp_near_zero(Floats x, float factor) {
  std::array terms = {1.0F, 1.0F, 0.5F, 0.16666573F, 0.04166686F, 0.008363733F, 0.0013901531F};
#pragma GCC unroll 8
  for (float& term : terms) term *= factor;
  return polynomial(x, terms);
}

// exp_from_parts() returns 2^n exp(rest), for an x from `vanishing` to 0.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
HWY_INLINE Floats exp_from_parts(Power power, Floats rest) {
  return Floats{
      _mm512_maskz_scalef_ps(hn::Not(power.n < all(-150)).raw, exp_near_zero(rest, 1).raw, power.n.raw)};
}

HWY_INLINE Floats exp_of_negative(Floats x) {
  const Power power(x);
  return exp_from_parts(power, power.rest_of(x));
}

HWY_INLINE Floats exp(Floats x) { return exp_of_negative(at_most(x, 89)); }
#else
/// 2^n may be denormal, so it is taken 2^33 times too large, which makes n + bias its exponent's bits.
HWY_INLINE Floats exp_from_parts(Power power, Floats rest) {
  const auto bits = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), power.rounded));
  return exp_near_zero(rest, 0x1p-33F) * hn::BitCast(Tag(), bits);
}

HWY_INLINE Floats exp_of_negative(Floats x) {
  x = at_least(x, vanishing);
  const Power power(x);
  return exp_from_parts(power, power.rest_of(x));
}

/// A positive power may not fit in the exponent's bits, so a part of it is applied last.
HWY_INLINE Floats exp(Floats x) {
  const auto is_large = x > all(0);
  x = at_most(at_least(x, vanishing), 89);
  Power power(x);
  power.rounded -= hn::IfThenElseZero(is_large, all(64));
  return exp_from_parts(power, power.rest_of(x)) * hn::IfThenElse(is_large, all(0x1p64F), all(1));
}
#endif

/// Returns exp(-s^2 / 2), down to `vanishing`. The square is never rounded, since exp() would magnify that.
HWY_INLINE Floats bell(Floats s) {
  const Floats half = all(-0.5F) * s;
  const Power power(half * s);
  Floats rest = power.n * all(-ln2_high);
  if constexpr (HWY_NATIVE_FMA) {
    rest = hn::MulAdd(half, s, rest);
  } else {
    const Floats lead = hn::And(s, hn::BitCast(Tag(), hn::Set(hn::RebindToUnsigned<Tag>(), 0xfffff000U)));
    rest = (rest - (all(0.5F) * lead * lead)) + (all(0.5F) * (lead - s) * (lead + s));
  }
  return exp_from_parts(power, hn::NegMulAdd(power.n, all(ln2_low), rest));
}

HWY_INLINE Floats expm1(Floats x) {
  return hn::CopySign(hn::IfThenElse(hn::Abs(x) < all(near_zero), expm1_near_zero(x), exp(x) - all(1)), x);
}

HWY_INLINE Floats log(Floats x) {
  using Limits = std::numeric_limits<float>;
  const Floats special = hn::IfThenElse(x == all(0), all(-Limits::infinity()),
                                        hn::IfThenElse(x < all(0), all(Limits::quiet_NaN()), x));
  return hn::IfThenElse(hn::And(x > all(0), x < all(Limits::infinity())), hn::Log(Tag(), x), special);
}

template <Function F, typename Vector, typename... Vectors>
HWY_NOINLINE Vector from_library(Vector x, Vectors... more) {
  const hn::DFromV<Vector> tag;
  const auto spilled = [&](Vector values) HWY_ATTR {
    std::array<hn::TFromV<Vector>, hn::MaxLanes(tag)> each;
    hn::StoreU(values, tag, each.data());
    return each;
  };
  auto results = spilled(x);
  [&](const auto&... others) {
    for (size_t k = 0; k < results.size(); ++k) results[k] = scalar::apply<F>(results[k], others[k]...);
  }(spilled(more)...);
  return hn::LoadU(tag, results.data());
}

/// Returns `y` where it is `right`, and elsewhere what the C library makes of the arguments.
template <Function F, typename Mask, typename Vector, typename... Vectors>
HWY_INLINE Vector or_library(Mask right, Vector y, Vectors... arguments) {
  if (HWY_LIKELY(hn::AllTrue(hn::DFromV<Vector>(), right))) return y;
  return hn::IfThenElse(right, y, from_library<F>(arguments...));
}

/// Highway subtracts multiples of pi with too few digits for a large argument, or for a result next to 0. The
/// C library computes those.
template <Function F>
HWY_INLINE Floats sinusoid(Floats x) {
  const Floats y = F == Function::sin ? hn::IfThenElse(x == all(0), x, hn::Sin(Tag(), x)) : hn::Cos(Tag(), x);
  const Floats size = hn::Abs(x);
  return or_library<F>(hn::And(size < all(8192), hn::Abs(y) >= size * all(0x1p-28F)), y, x);
}

HWY_INLINE Floats tan(Floats x) { return sinusoid<Function::sin>(x) / sinusoid<Function::cos>(x); }

/// Highway's inverse functions hold only inside their domains, and some lose the sign of a zero.
template <Function F>
HWY_INLINE Floats odd_below(float bound, Floats y, Floats x) {
  return or_library<F>(hn::Abs(x) < all(bound), hn::CopySign(y, x), x);
}

inline constexpr float above_one = 1 + std::numeric_limits<float>::epsilon();
inline constexpr float huge = 1e18F;

HWY_INLINE Floats asin(Floats x) { return odd_below<Function::asin>(above_one, hn::Asin(Tag(), x), x); }
HWY_INLINE Floats atan(Floats x) { return odd_below<Function::atan>(huge, hn::Atan(Tag(), x), x); }
HWY_INLINE Floats asinh(Floats x) { return odd_below<Function::asinh>(huge, hn::Asinh(Tag(), x), x); }
HWY_INLINE Floats atanh(Floats x) { return odd_below<Function::atanh>(1, hn::Atanh(Tag(), x), x); }

HWY_INLINE Floats acos(Floats x) {
  return or_library<Function::acos>(hn::Abs(x) <= all(1), hn::Acos(Tag(), x), x);
}

HWY_INLINE Floats acosh(Floats x) {
  return or_library<Function::acosh>(hn::And(x >= all(1), x < all(huge)), hn::Acosh(Tag(), x), x);
}

/// Beyond this, exp() overflows before the hyperbolic functions do.
inline constexpr float largest_exponent = 88;

HWY_INLINE Floats sinh(Floats x) {
  const Floats excess = expm1(hn::Abs(x));
  return odd_below<Function::sinh>(largest_exponent, all(0.5F) * (excess + (excess / (excess + all(1)))), x);
}

HWY_INLINE Floats cosh(Floats x) {
  const Floats large = exp(hn::Abs(x));
  return or_library<Function::cosh>(hn::Abs(x) < all(largest_exponent),
                                    all(0.5F) * (large + (all(1) / large)), x);
}

using WideTag = hn::Repartition<double, Tag>;
using Doubles = hn::Vec<WideTag>;

/// The logarithm and the exponential are taken in float64, so a power that float32 holds comes out exactly.
HWY_INLINE Floats pow(Floats x, Floats y) {
  const WideTag wide;
  const auto power = [&](Doubles base, Doubles exponent) HWY_ATTR {
    const Doubles bound = hn::Set(wide, 128);
    const Doubles result = hn::Exp(wide, hn::Clamp(exponent * hn::Log(wide, base), hn::Neg(bound), bound));
    return hn::DemoteTo(hn::Half<Tag>(), result);
  };
  const Floats size = hn::Abs(x);
  const Floats magnitude =
      hn::Combine(Tag(), power(hn::PromoteUpperTo(wide, size), hn::PromoteUpperTo(wide, y)),
                  power(hn::PromoteLowerTo(wide, size), hn::PromoteLowerTo(wide, y)));
  const Floats half = y * all(0.5F);
  const auto is_whole = y == hn::Floor(y);
  const auto is_odd = hn::AndNot(half == hn::Floor(half), is_whole);
  const auto vanishes = hn::And(x == all(0), y > all(0));
  const Floats unsigned_result = hn::IfThenZeroElse(vanishes, magnitude);
  const auto is_real = hn::Or(hn::Or(x > all(0), vanishes), hn::And(x < all(0), is_whole));
  return or_library<Function::pow>(hn::And(is_real, hn::And(hn::IsFinite(x), hn::IsFinite(y))),
                                   hn::IfThenElse(is_odd, hn::CopySign(unsigned_result, x), unsigned_result),
                                   x, y);
}

HWY_INLINE Doubles wide_exp(Doubles x) {
  return or_library<Function::exp>(hn::Abs(x) < hn::Set(WideTag(), 700), hn::Exp(WideTag(), x), x);
}

HWY_INLINE Doubles wide_tanh(Doubles x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySign(hn::Tanh(WideTag(), x), x));
}

/// Returns x * above(x^2) / below(x^2), for an odd function that rounds to 1 from `limit` on.
template <size_t Count>
HWY_INLINE Floats saturating(Floats x, float limit, const std::array<float, Count>& above,
                             const std::array<float, Count>& below) {
  const Floats size = hn::Abs(x);
  const Floats square = x * x;
  const Floats ratio = size * (polynomial(square, above) / polynomial(square, below));
  return hn::CopySign(hn::IfThenElse(hn::Or(size >= all(limit), ratio > all(1)), all(1), ratio), x);
}

HWY_INLINE Floats tanh(Floats x) {
  return saturating<5>(x, 9.02F, {1.0F, 0.1337972F, 0.0034940373F, 2.0583522e-05F, 1.3319122e-08F},
                       {1.0F, 0.46713036F, 0.025871083F, 0.00032830972F, 7.7620416e-07F});
}

HWY_INLINE Floats erf(Floats x) {
  return saturating<6>(x, 3.92F,
                       {1.1283791F, 0.19040681F, 0.052748773F, 0.0037656324F, 0.00028488316F, 2.0500859e-06F},
                       {1.0F, 0.5020764F, 0.114109255F, 0.014969247F, 0.0011625395F, 3.8091726e-05F});
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp_of_negative(hn::Or(x, all(-0.0F)));
  return hn::IfNegativeThenElse(x, small, all(1)) / (all(1) + small);
}

HWY_INLINE Floats softplus(Floats x) {
  return at_least(x, 0) + hn::Log1p(Tag(), exp_of_negative(hn::Neg(hn::Abs(x))));
}

HWY_INLINE Floats gelu(Floats x) {
  // above / below fits the normal tail beyond s, over exp(-s^2 / 2), up to s = 14.5, where it underflows.
  constexpr std::array above = {0.5F, 0.4382948F, 0.18323503F, 0.04063319F, 0.0041163038F};
  constexpr std::array below = {1.0F, 1.6744746F, 1.2025027F, 0.46947035F, 0.10185875F, 0.0103179235F};
  const Floats s = hn::Min(hn::Abs(x), all(14.9F));
  const Floats ratio = polynomial(s, above) / polynomial(s, below);
  const Floats tail = bell(s) * ratio;
  return x * hn::IfNegativeThenElse(x, tail, all(1) - tail);
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr std::array<float, 2> inner = {scalar::gelu_linear, scalar::gelu_cubic};
  return x * sigmoid(x * polynomial(x * x, inner));
}

HWY_INLINE Floats silu(Floats x) { return x * sigmoid(x); }

/// This one is exact: it rounds as scalar_math.h does.
HWY_INLINE Floats hard_swish(Floats x) {
  return x * at_most(at_least((x * all(static_cast<float>(1.0 / 6))) + all(0.5F), 0), 1);
}

}  // namespace math
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
