// Combines the lanes of several vectors at once, which takes far fewer shuffles than a vector at a time.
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

/// Stores one result for each of `Count` vectors, in order, and then fills up a whole vector. Each round
/// halves the lanes that belong to a result.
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
