// This file has a loop for each Function and type. The compiler vectorises the cheap ones from scalar_math.h.
#include <algorithm>
#include <array>
#include <utility>

#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/map_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/elements-inl.h"
#include "devices/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

template <Function F>
struct Apply {
  template <typename... Ts>
  static HWY_INLINE auto apply(Ts... args) {
    return scalar::apply<F>(args...);
  }
};

struct Select {
  template <typename T>
  static HWY_INLINE T apply(uint8_t condition, T a, T b) {
    return condition != 0 ? a : b;
  }
};

template <typename To, typename From>
struct Convert {
  static HWY_INLINE Stored<To> apply(Stored<From> x) {
    if constexpr (Half<From>) {
      From half;
      half.bits = x;
      return convert<To>(half);
    } else if constexpr (Half<To>) {
      return convert<To>(x).bits;
    } else {
      return convert<To>(x);
    }
  }
};

/// Divides integers as float64, which processors do for a whole vector at once. The truncated quotient of
/// numbers below 2^31 in magnitude is exact.
template <Function F>
struct DivideAsFloats {
  template <typename T>
  static HWY_INLINE T apply(T a, T b) {
    const auto x = static_cast<int32_t>(a);
    const auto y = static_cast<int32_t>(b);
    const auto quotient = static_cast<int32_t>(static_cast<double>(x) / static_cast<double>(y));
    const int32_t rest = x - (quotient * y);
    if constexpr (F == Function::div) return static_cast<T>(quotient);
    if constexpr (F == Function::rem) return static_cast<T>(rest);
    const int32_t modulus = rest + (rest != 0 && (rest ^ y) < 0 ? y : 0);
    return static_cast<T>(modulus);
  }
};

/// Looks for a failure before it writes, since the result may replace the arguments.
template <Function F, typename T>
void checked_loop(const std::byte* a, const std::byte* b, const std::byte* c, std::byte* out, int64_t count,
                  unsigned repeated) {
  using Bits = scalar::Wrapping<T>;
  // A number from -2^30 up to 2^30 is below 2^31 once this is added.
  constexpr Bits shift = std::is_signed_v<T> ? Bits{1} << 30U : 0;
  Argument<T> x(a, repeated);
  Argument<T> y(b, repeated >> 1U);
  Bits all_bits = 0;
  for (int64_t left = count; left > 0; left -= repeat_length, x.data += x.step, y.data += y.step) {
    const int64_t length = std::min(left, repeat_length);
    T failures = 0;
    for (int64_t i = 0; i < length; ++i) {
      failures |= T{scalar::fails<F>(x.data[i], y.data[i])};
      all_bits |= (static_cast<Bits>(x.data[i]) + shift) | (static_cast<Bits>(y.data[i]) + shift);
    }
    for (int64_t i = 0; failures != 0; ++i) {
      if (scalar::fails<F>(x.data[i], y.data[i])) fail("{}", scalar::failure(F, x.data[i], y.data[i]));
    }
  }
  if constexpr (F != Function::wrap_index) {
    if (all_bits <= INT32_MAX) return plain_loop<DivideAsFloats<F>, T, T, T>(a, b, c, out, count, repeated);
  }
  plain_loop<Apply<F>, T, T, T>(a, b, c, out, count, repeated);
}

template <auto Compute>
constexpr MapLoop of_floats = vector_loop<Compute, math::Tag, float, float>;

template <auto Compute>
constexpr MapLoop of_doubles = vector_loop<Compute, math::WideTag, double, double>;

/// Returns the loop of math-inl.h for a function, or null if there is none.
MapLoop approximating_loop(Function function, DType dtype) {
  using enum Function;
  if (dtype == DType::float64) {
    if (function == exp) return of_doubles<math::wide_exp>;
    if (function == tanh) return of_doubles<math::wide_tanh>;
  }
  if (dtype != DType::float32) return nullptr;
  switch (function) {
    case exp: return of_floats<math::exp>;
    case expm1: return of_floats<math::expm1>;
    case log: return of_floats<math::log>;
    case tanh: return of_floats<math::tanh>;
    case sigmoid: return of_floats<math::sigmoid>;
    case erf: return of_floats<math::erf>;
    case gelu: return of_floats<math::gelu>;
    case gelu_tanh: return of_floats<math::gelu_tanh>;
    case silu: return of_floats<math::silu>;
    case softplus: return of_floats<math::softplus>;
    case sin: return of_floats<math::sinusoid<sin>>;
    case cos: return of_floats<math::sinusoid<cos>>;
    case tan: return of_floats<math::tan>;
    case asin: return of_floats<math::asin>;
    case acos: return of_floats<math::acos>;
    case atan: return of_floats<math::atan>;
    case sinh: return of_floats<math::sinh>;
    case cosh: return of_floats<math::cosh>;
    case asinh: return of_floats<math::asinh>;
    case acosh: return of_floats<math::acosh>;
    case atanh: return of_floats<math::atanh>;
    case pow: return vector_loop<math::pow, math::Tag, float, float, float>;
    default: return nullptr;
  }
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using HalfTag = hn::Rebind<hwy::float16_t, math::Tag>;

HWY_INLINE math::Floats widen_halves(hn::Vec<HalfTag> x) { return hn::PromoteTo(math::Tag(), x); }
HWY_INLINE hn::Vec<HalfTag> round_to_halves(math::Floats x) { return hn::DemoteTo(HalfTag(), x); }
#endif

constexpr bool ignores_sign(Function function) {
  using enum Function;
  return std::ranges::count(std::array{neg, add, sub, mul, bit_and, bit_or, bit_xor, equal}, function) != 0;
}

template <Function F, typename Element>
MapLoop function_loop() {
  using T = std::conditional_t<ignores_sign(F), Signless<Element>, Stored<Element>>;
  using Out = std::conditional_t<info(F).rule == ResultRule::boolean, uint8_t, T>;
  if constexpr (info(F).rule == ResultRule::chosen || F == Function::select || Half<Element> ||
                !info(F).types.contains(dtype_of<Element>())) {
    return nullptr;
  } else if constexpr (can_fail(F, dtype_of<T>())) {
    return checked_loop<F, T>;
  } else if constexpr (info(F).arity == 1) {
    return plain_loop<Apply<F>, Out, T>;
  } else {
    return plain_loop<Apply<F>, Out, T, T>;
  }
}

template <typename To, typename From>
MapLoop cast_loop() {
  if constexpr (std::is_integral_v<From> && sizeof(From) == 1 &&
                (std::is_same_v<To, float> || std::is_same_v<To, int32_t>)) {
    return vector_loop<widen_bytes<To, Stored<From>>, hn::ScalableTag<To>, To, Stored<From>>;
  } else if constexpr (std::is_same_v<To, From> || (is_integer(dtype_of<To>()) && std::is_integral_v<From>)) {
    return plain_loop<Convert<Signless<To>, Stored<From>>, Signless<To>, Stored<From>>;
  } else if constexpr ((Half<To> && !std::is_same_v<From, float>) ||
                       (Half<From> && !std::is_same_v<To, float>)) {
    return nullptr;
  } else {
    return plain_loop<Convert<To, From>, Stored<To>, Stored<From>>;
  }
}

MapLoop find_map_loop(Function function, DType argument, DType result) {
  if (function == Function::select) {
    return with_bits(result, []<typename T>() -> MapLoop { return plain_loop<Select, T, uint8_t, T, T>; });
  }
  if (function == Function::bit_cast)
    return with_bits(result, []<typename T>() { return cast_loop<T, T>(); });
  if (const MapLoop loop = approximating_loop(function, argument)) return loop;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if (function == Function::cast && argument == DType::float16 && result == DType::float32)
    return vector_loop<widen_halves, math::Tag, float, hwy::float16_t>;
  if (function == Function::cast && argument == DType::float32 && result == DType::float16)
    return vector_loop<round_to_halves, math::Tag, hwy::float16_t, float>;
#endif
  return with_type(argument, [&]<typename T>() {
    if (function == Function::cast)
      return with_type(result, []<typename To>() { return cast_loop<To, T>(); });
    return with_function(function, []<Function F>() { return function_loop<F, T>(); });
  });
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_map_loop);

MapLoop map_loop(Function function, DType argument, DType result) {
  return HWY_DYNAMIC_DISPATCH(find_map_loop)(function, argument, result);
}

}  // namespace graphrun::cpu
#endif
