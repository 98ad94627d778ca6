// These work on a vector's lanes, where Highway's own way is slow.
//
// Highway includes this file once for each instruction set.
#if defined(GRAPHRUN_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHRUN_CPU_LANES_INL_H
#undef GRAPHRUN_CPU_LANES_INL_H
#else
#define GRAPHRUN_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Stores the first `count` lanes. AVX2's masked store takes dozens of cycles on AMD's processors.
template <typename Tag>
HWY_INLINE void store_lanes(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, int64_t count) {
  constexpr int64_t half = hn::MaxLanes(Tag()) / 2;
  if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(values, tag, to, count);
  } else if (count > 0 && count >= 2 * half) {
    hn::StoreU(values, tag, to);
  } else if constexpr (half > 0) {
    const hn::Half<Tag> narrow;
    auto rest = hn::LowerHalf(narrow, values);
    if (count >= half) {
      hn::StoreU(rest, narrow, to);
      rest = hn::UpperHalf(narrow, values);
      to += half;
      count -= half;
    }
    store_lanes(rest, narrow, to, count);
  }
}

/// Combines the lanes of each of `Count` vectors, with far fewer shuffles than one at a time takes. The
/// results are stored in order, up to a whole vector. Each round halves the lanes that belong to a result.
template <int64_t Count, typename Tag, int64_t Width = hn::MaxLanes(Tag()), typename Combine>
HWY_INLINE void combine_lanes(const hn::Vec<Tag>* vectors, hn::TFromD<Tag>* results, const Combine& combine) {
  if constexpr (Width == 1) {
    for (int64_t k = 0; k < Count; ++k) hn::StoreU(vectors[k], Tag(), results + (k * hn::MaxLanes(Tag())));
  } else {
    hn::Vec<Tag> halved[(Count + 1) / 2];
#pragma GCC unroll 8
    for (int64_t k = 0; k < Count; k += 2) {
      const auto next = vectors[std::min(k + 1, Count - 1)];
      halved[k / 2] =
          combine(hn::ConcatEven(Tag(), next, vectors[k]), hn::ConcatOdd(Tag(), next, vectors[k]));
    }
    combine_lanes<(Count + 1) / 2, Tag, Width / 2>(halved, results, combine);
  }
}

template <int64_t Count, typename Tag>
HWY_INLINE void add_lanes(const hn::Vec<Tag>* vectors, hn::TFromD<Tag>* sums) {
  combine_lanes<Count, Tag>(vectors, sums, [](hn::Vec<Tag> a, hn::Vec<Tag> b) HWY_ATTR { return a + b; });
}

}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
