// A float32 product whose sums stay in registers.
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/product_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

// The sums take 24 of AVX-512's 32 registers, and 12 of the others' 16.
constexpr int64_t lanes = hn::MaxLanes(Tag());
constexpr int64_t height = 6;
constexpr int64_t most_vectors = lanes == 16 ? 4 : 2;

/// `Rows` rows of the result, which are more than `Vectors` - 1 vectors wide.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void multiply_block(Plane<const float> a, Plane<const float> b, Plane<float> out, int64_t n,
                               int64_t k) {
  const Tag tag;
  Floats sums[Rows][Vectors];
  for (auto& row : sums) {
    for (Floats& sum : row) sum = hn::Zero(tag);
  }
  for (; k > 0; --k, a.data += a.stride, b.data += b.row_stride) {
    Floats right[Vectors];
    for (int64_t v = 0; v < Vectors; ++v) right[v] = hn::LoadU(tag, b.data + v * lanes);
    for (int64_t row = 0; row < Rows; ++row) {
      const Floats left = hn::Set(tag, a.data[row * a.row_stride]);
      for (int64_t v = 0; v < Vectors; ++v) sums[row][v] = hn::MulAdd(left, right[v], sums[row][v]);
    }
  }
  constexpr int64_t last = Vectors - 1;
#pragma GCC unroll 8
  for (int64_t row = 0; row < Rows; ++row, out.data += out.row_stride) {
    for (int64_t v = 0; v < last; ++v) hn::StoreU(sums[row][v], tag, out.data + v * lanes);
    if (n == Vectors * lanes) {
      hn::StoreU(sums[row][last], tag, out.data + last * lanes);
    } else {
      hn::StoreN(sums[row][last], tag, out.data + last * lanes, n - last * lanes);
    }
  }
}

template <int64_t Vectors>
void multiply_panel(Plane<const float> a, Plane<const float> b, Plane<float> out, int64_t m, int64_t n,
                    int64_t k) {
  if constexpr (Vectors > 1) {
    if (n <= (Vectors - 1) * lanes) return multiply_panel<Vectors - 1>(a, b, out, m, n, k);
  }
  int64_t row = 0;
  for (; row + height <= m; row += height)
    multiply_block<height, Vectors>(a.at(row, 0), b, out.at(row, 0), n, k);
  for (; row + 2 <= m; row += 2) multiply_block<2, Vectors>(a.at(row, 0), b, out.at(row, 0), n, k);
  if (row < m) multiply_block<1, Vectors>(a.at(row, 0), b, out.at(row, 0), n, k);
}

PanelLoop find_panel_loop() { return {multiply_panel<most_vectors>, most_vectors * lanes, lanes, height}; }

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_panel_loop);

PanelLoop panel_loop() { return HWY_DYNAMIC_DISPATCH(find_panel_loop)(); }

}  // namespace graphrun::cpu
#endif
