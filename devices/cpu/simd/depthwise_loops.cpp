// A row of a depthwise convolution. Neighbouring results share each weight that is loaded.
#include "devices/cpu/simd/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/depthwise_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using sums::Floats;
using sums::Part;
using sums::Tag;

constexpr int64_t most_pixels = 8;

/// The results from `first` on, for all of which the taps [tap, end_tap) fall on the data.
template <int64_t Pixels>
HWY_NOINLINE void convolve(const DepthwiseRow& given, const Target& target, int64_t first, int64_t tap,
                           int64_t end_tap) {
  const DepthwiseRow row = given;
  const sums::Finisher finisher(target);
  const int64_t start = (first * row.stride - row.pad + tap * row.dilation) * row.channels;
  const int64_t step = row.stride * row.channels;
  const int64_t out_stride = target.row_stride;
  float* out = target.data + first * out_stride;
  sums::for_each_part(row.channels, [&](int64_t channel, Part part) HWY_ATTR __attribute__((always_inline)) {
    Floats totals[Pixels];
#pragma GCC unroll 8
    for (Floats& total : totals) total = hn::Zero(Tag());
    const float* weights = row.weights + channel;
    for (const float* data : row.rows) {
      const float* x = data + start + channel;
      for (int64_t k = tap; k < end_tap; ++k, x += row.dilation * row.channels) {
        const Floats weight = hn::Load(Tag(), weights + k * row.weight_stride);
#pragma GCC unroll 8
        for (int64_t p = 0; p < Pixels; ++p)
          totals[p] = hn::MulAdd(part.load(x + p * step), weight, totals[p]);
      }
      weights += row.taps * row.weight_stride;
    }
    finisher.apply(totals, first, channel, part);
#pragma GCC unroll 8
    for (int64_t p = 0; p < Pixels; ++p) part.store(totals[p], out + p * out_stride + channel);
  });
}

template <int64_t Pixels = most_pixels>
void convolve_inside(const DepthwiseRow& row, const Target& out, int64_t first, int64_t pixels) {
  if constexpr (Pixels > 1) {
    if (pixels < Pixels) return convolve_inside<Pixels - 1>(row, out, first, pixels);
  }
  convolve<Pixels>(row, out, first, 0, row.taps);
}

void convolve_edge(const DepthwiseRow& row, const Target& out, int64_t result) {
  const auto taps_before = [&](int64_t bound) {
    return std::min(row.taps,
                    ceil_div(std::max<int64_t>(bound + row.pad - result * row.stride, 0), row.dilation));
  };
  convolve<1>(row, out, result, taps_before(0), taps_before(row.width));
}

void convolve_row(const DepthwiseRow& row, const Target& out) {
  const int64_t inside = std::min(row.results, ceil_div(row.pad, row.stride));
  const int64_t starts = std::max<int64_t>(row.width + row.pad - (row.taps - 1) * row.dilation, 0);
  const int64_t end_inside = std::clamp(ceil_div(starts, row.stride), inside, row.results);
  int64_t result = 0;
  for (; result < inside; ++result) convolve_edge(row, out, result);
  for (int64_t left = ceil_div(end_inside - inside, most_pixels); left > 0; --left) {
    const int64_t pixels = ceil_div(end_inside - result, left);
    convolve_inside(row, out, result, pixels);
    result += pixels;
  }
  for (; result < row.results; ++result) convolve_edge(row, out, result);
  finish_rest(out, row.results, row.channels);
}

DepthwiseLoop find_depthwise_loop() { return convolve_row; }

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_depthwise_loop);

DepthwiseLoop depthwise_loop() { return HWY_DYNAMIC_DISPATCH(find_depthwise_loop)(); }

}  // namespace graphrun::cpu
#endif
