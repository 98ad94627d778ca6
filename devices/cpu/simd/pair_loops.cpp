// These loops do two cheap float32 functions at once, which saves storing and loading the value between them.
#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/pair_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

template <Function First, Function Second>
struct Pair {
  static HWY_INLINE float apply(float a, float b, float c) {
    return scalar::apply<Second>(scalar::apply<First>(a, b), c);
  }
};

using Tag = hn::ScalableTag<float>;

template <typename Byte>
HWY_INLINE hn::Vec<Tag> dequantize(hn::Vec<hn::Rebind<Byte, Tag>> x, hn::Vec<Tag> zero, hn::Vec<Tag> scale) {
  return (widen_bytes<float, Byte>(x) - zero) * scale;
}

/// The arguments numbered `Then` and `Else` are the choices.
template <Function Test, int Then, int Else>
struct Choice {
  static HWY_INLINE float apply(float a, float b, float c) {
    const std::array args = {a, b, c};
    return scalar::apply<Test>(a, b) ? args[Then] : args[Else];
  }
};

constexpr bool is_cheap(Function function) {
  using enum Function;
  return function == add || function == sub || function == mul || function == max || function == min;
}

template <Function First>
MapLoop pair_with(Function second) {
  return with_function(second, []<Function Second>() -> MapLoop {
    if constexpr (is_cheap(Second)) return plain_loop<Pair<First, Second>, float, float, float, float>;
    return nullptr;
  });
}

MapLoop find_pair_loop(Function first, Function second, DType argument) {
  if (first == Function::sub && second == Function::mul) {
    if (argument == DType::int8) return vector_loop<dequantize<int8_t>, Tag, float, int8_t, float, float>;
    if (argument == DType::uint8) return vector_loop<dequantize<uint8_t>, Tag, float, uint8_t, float, float>;
  }
  if (argument != DType::float32) return nullptr;
  return with_function(first, [&]<Function First>() -> MapLoop {
    if constexpr (is_cheap(First) || First == Function::div) return pair_with<First>(second);
    return nullptr;
  });
}

template <Function Test, int Then, int Else>
constexpr MapLoop choosing = plain_loop<Choice<Test, Then, Else>, float, float, float, float>;

template <Function Test>
MapLoop choice_by(int then, int otherwise) {
  constexpr std::array<std::array<MapLoop, 3>, 3> loops = {
      {{nullptr, choosing<Test, 0, 1>, choosing<Test, 0, 2>},
       {choosing<Test, 1, 0>, nullptr, choosing<Test, 1, 2>},
       {choosing<Test, 2, 0>, choosing<Test, 2, 1>, nullptr}}};
  return loops[then][otherwise];
}

MapLoop find_choice_loop(Function test, int then, int otherwise) {
  if (test == Function::less) return choice_by<Function::less>(then, otherwise);
  return test == Function::less_equal ? choice_by<Function::less_equal>(then, otherwise) : nullptr;
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_pair_loop);
HWY_EXPORT(find_choice_loop);

MapLoop pair_loop(Function first, Function second, DType argument) {
  return HWY_DYNAMIC_DISPATCH(find_pair_loop)(first, second, argument);
}

MapLoop choice_loop(Function test, int then, int otherwise) {
  return HWY_DYNAMIC_DISPATCH(find_choice_loop)(test, then, otherwise);
}

}  // namespace graphrun::cpu
#endif
