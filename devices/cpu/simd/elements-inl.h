// Turns a function into a MapLoop: one of single elements, which the compiler vectorises, or one of vectors.
//
// Highway includes this file once for each instruction set.
#if defined(GRAPHRUN_CPU_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHRUN_CPU_ELEMENTS_INL_H
#undef GRAPHRUN_CPU_ELEMENTS_INL_H
#else
#define GRAPHRUN_CPU_ELEMENTS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <utility>

#include "devices/cpu/simd/lanes-inl.h"
#include "devices/cpu/simd/loops.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {

template <typename T>
struct Argument {
  const T* data;
  int64_t step;  ///< The distance between blocks, which is 0 if the argument repeats.

  Argument(const std::byte* bytes, unsigned repeated)
      : data(reinterpret_cast<const T*>(bytes)), step((repeated & 1U) != 0 ? 0 : repeat_length) {}
};

template <typename Op, typename Out, typename... Ins>
HWY_INLINE void for_each_element(Out* out, int64_t count, Argument<Ins>... args) {
  // The loops' set-up would double the time of one element.
  if (count == 1) return static_cast<void>(*out = Op::apply(*args.data...));
  // `out` lies apart from each argument or exactly on it, so no iteration depends on another.
  for (; count >= repeat_length; count -= repeat_length, out += repeat_length) {
#pragma GCC ivdep
    for (int64_t i = 0; i < repeat_length; ++i) out[i] = Op::apply(args.data[i]...);
    ((args.data += args.step), ...);
  }
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) out[i] = Op::apply(args.data[i]...);
}

template <typename Op, typename Out, typename... Ins>
void plain_loop(const std::byte* a, const std::byte* b, const std::byte* c, std::byte* out, int64_t count,
                unsigned repeated) {
  const std::array args = {a, b, c};
  [&]<size_t... K>(std::index_sequence<K...>) {
    for_each_element<Op>(reinterpret_cast<Out*>(out), count, Argument<Ins>(args[K], repeated >> K)...);
  }(std::index_sequence_for<Ins...>());
}

/// Applies `Compute` to whole vectors. The last elements go through the same code as the rest, so that they
/// get the same bits.
template <auto Compute, typename Tag, typename Out, typename... Ins>
HWY_FLATTEN void vector_loop(const std::byte* a, const std::byte* b, const std::byte* c, std::byte* result,
                             int64_t count, unsigned repeated) {
  constexpr int64_t lanes = hn::MaxLanes(Tag());
  const hn::Rebind<Out, Tag> out_tag;
  auto* out = reinterpret_cast<Out*>(result);
  const std::array args = {a, b, c};
  [&]<size_t... K>(std::index_sequence<K...>) HWY_ATTR {
    const auto place = [&](size_t k, int64_t i) {
      return i & (((repeated >> k) & 1U) != 0 ? repeat_length - 1 : -1);
    };
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
      hn::StoreU(
          Compute(hn::LoadU(hn::Rebind<Ins, Tag>(), reinterpret_cast<const Ins*>(args[K]) + place(K, i))...),
          out_tag, out + i);
    }
    if (i == count) return;
    store_lanes(Compute(hn::LoadN(hn::Rebind<Ins, Tag>(), reinterpret_cast<const Ins*>(args[K]) + place(K, i),
                                  count - i)...),
                out_tag, out + i, count - i);
  }(std::index_sequence_for<Ins...>());
}

/// The compiler would widen bytes in two stages, where one instruction does it.
template <typename To, typename Byte>
HWY_INLINE hn::Vec<hn::ScalableTag<To>> widen_bytes(hn::Vec<hn::Rebind<Byte, hn::ScalableTag<To>>> x) {
  const auto wide = hn::PromoteTo(hn::ScalableTag<int32_t>(), x);
  if constexpr (std::is_same_v<To, float>) {
    return hn::ConvertTo(hn::ScalableTag<float>(), wide);
  } else {
    return wide;
  }
}

}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
