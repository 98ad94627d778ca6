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
  for (size_t k = Count - 1; k-- > 0;) sum = hn::MulAdd(sum, x, all(coefficients[k]));
  return sum;
}

inline constexpr float near_zero = 0.35F;

HWY_INLINE Floats expm1_near_zero(Floats x) {
  constexpr std::array rest = {0.5F, 0.16666573F, 0.04166686F, 0.008363733F, 0.0013901531F};
  return hn::MulAdd(x * x, polynomial(x, rest), x);
}

inline constexpr float underflow = -104;
inline constexpr float ln2_high = 0x1.63p-1F;  // It has few bits, so that its product with a power is exact.
inline constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);

/// Returns the whole number nearest to x / ln(2).
HWY_INLINE Floats nearest_power(Floats x) {
  const Floats rounder = all(0x1.8p23F);
  return hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder) - rounder;
}

/// Returns exp(x) from x = n ln(2) + rest. A result that would underflow is never scaled, since underflow is
/// slow on some processors.
HWY_INLINE Floats exp_from_parts(Floats x, Floats n, Floats rest) {
  constexpr std::array terms = {1.0F, 1.0F, 0.5F, 0.16666573F, 0.04166686F, 0.008363733F, 0.0013901531F};
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(hn::Not(x < all(underflow)).raw, polynomial(rest, terms).raw, n.raw)};
#else
  // The power is applied as two factors, since 2^n itself may not fit in a float.
  const hn::RebindToSigned<Tag> integers;
  const auto biased = hn::ConvertInRangeTo(integers, hn::Max(n, all(-250))) + hn::Set(integers, 2 * 127);
  const auto half = hn::ShiftRight<1>(biased);
  return hn::IfThenZeroElse(x < all(underflow), polynomial(rest, terms)) *
         hn::BitCast(Tag(), hn::ShiftLeft<23>(half)) * hn::BitCast(Tag(), hn::ShiftLeft<23>(biased - half));
#endif
}

/// Returns exp(high + low) for high + low <= 89, without rounding that sum.
HWY_INLINE Floats exp_of_sum(Floats high, Floats low) {
  const Floats n = nearest_power(high + low);
  return exp_from_parts(high + low, n,
                        hn::NegMulAdd(n, all(ln2_high), high) + hn::NegMulAdd(n, all(ln2_low), low));
}

/// Returns exp(x) for x <= 89.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const Floats n = nearest_power(x);
  return exp_from_parts(x, n, hn::NegMulAdd(n, all(ln2_low), hn::NegMulAdd(n, all(ln2_high), x)));
}

HWY_INLINE Floats exp(Floats x) { return exp_of_negative(at_most(x, 89)); }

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
  const Floats small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < all(0), small, all(1)) / (all(1) + small);
}

HWY_INLINE Floats softplus(Floats x) {
  return at_least(x, 0) + hn::Log1p(Tag(), exp_of_negative(hn::Neg(hn::Abs(x))));
}

HWY_INLINE Floats gelu(Floats x) {
  // above / below fits the normal tail beyond s, over exp(-s^2 / 2), up to s = 14.5, where it underflows.
  constexpr std::array above = {0.5F, 0.4382948F, 0.18323503F, 0.04063319F, 0.0041163038F};
  constexpr std::array below = {1.0F, 1.6744746F, 1.2025027F, 0.46947035F, 0.10185875F, 0.0103179235F};
  const Floats s = hn::Min(hn::Abs(x), all(14.5F));
  // The exponential would magnify the rounding of s^2, so square only the leading bits, which is exact.
  const Floats lead = hn::And(s, hn::BitCast(Tag(), hn::Set(hn::RebindToUnsigned<Tag>(), 0xfffff000U)));
  const Floats bell = exp_of_sum(all(-0.5F) * lead * lead, all(0.5F) * (lead - s) * (lead + s));
  const Floats tail = bell * (polynomial(s, above) / polynomial(s, below));
  return x * hn::IfThenElse(x < all(0), tail, all(1) - tail);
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
