// This loop subtracts multiples of a matrix's pivot row from the rows below it. Every instruction set gives
// the same bits.
#include <cmath>

#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/elimination_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
double eliminate(std::byte* bytes, int64_t n, int64_t pitch, int64_t k) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  T* const top = reinterpret_cast<T*>(bytes) + (k * pitch);
  const T* const end = top + ((n - k) * pitch);
  T* chosen = top;
  T largest = std::abs(top[k]);
  for (T* row = top + pitch; row != end; row += pitch) {
    chosen = std::abs(row[k]) > largest ? row : chosen;
    largest = std::abs(row[k]) > largest ? std::abs(row[k]) : largest;
  }
  const int64_t first = k / lanes * lanes;
  for (int64_t at = first; at < n; at += lanes) {
    const auto other = hn::Load(tag, chosen + at);
    hn::Store(hn::Load(tag, top + at), tag, chosen + at);
    hn::Store(other, tag, top + at);
  }
  const T pivot = top[k];
  const T divisor = pivot == 0 ? 1 : pivot;
  // The columns that are done are left alone, since they would shrink to slow denormals.
  const auto start = hn::IfThenZeroElse(hn::FirstN(tag, k + 1 - first), hn::Load(tag, top + first));
  for (T* row = top + pitch; row != end; row += pitch) {
    const auto multiple = hn::Set(tag, row[k] / divisor);
    hn::Store(hn::Load(tag, row + first) - (multiple * start), tag, row + first);
    for (int64_t at = first + lanes; at < n; at += lanes)
      hn::Store(hn::Load(tag, row + at) - (multiple * hn::Load(tag, top + at)), tag, row + at);
  }
  return chosen == top ? pivot : -pivot;
}

EliminationLoop find_elimination_loop(DType dtype) {
  return dtype == DType::float32 ? eliminate<float> : eliminate<double>;
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_elimination_loop);

EliminationLoop elimination_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_elimination_loop)(dtype); }

}  // namespace graphrun::cpu
#endif
