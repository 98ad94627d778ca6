// This test decides, for one tile and one filter, whether Winograd's method keeps the bound of
// core/ir/winograd.h. With x for the tile's pixels, w for the filter and C for the number of channels that
// are not all zero under the tile:
//
//   mixed = sum over the channels of (sum of w^2) * (sum of gain * x^2)
//   own   = sum over the channels of (least |w|) * (sum of |x| over pixels that a block's windows all hold)
//
// The method's error is a few roundings of sqrt(C * mixed). `own` is at most the sum of the magnitudes of the
// terms of any result in the block. Both are sums over channels, so the GEMMs compute them as further planes.
//
// Highway includes this file once for each instruction set.
#if defined(GRAPHRUN_CPU_WINOGRAD_GUARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHRUN_CPU_WINOGRAD_GUARD_INL_H
#undef GRAPHRUN_CPU_WINOGRAD_GUARD_INL_H
#else
#define GRAPHRUN_CPU_WINOGRAD_GUARD_INL_H
#endif

#include <hwy/highway.h>

#include "core/ir/winograd.h"
#include "devices/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE::guard {

using sums::Floats;
using sums::Tag;

HWY_INLINE Floats all(float value) { return hn::Set(Tag(), value); }

/// Returns `squares`, raised to at least 2^-63 unless `bits`, the bitwise or of the numbers, is zero. The
/// product of two such sums cannot underflow, so tiny numbers never pass for zeros.
HWY_INLINE Floats without_underflow(Floats squares, Floats bits) {
  const hn::RebindToUnsigned<Tag> words;
  const auto any = hn::ShiftLeft<1>(hn::BitCast(words, bits)) != hn::Zero(words);
  return squares + hn::IfThenElseZero(hn::RebindMask(Tag(), any), all(0x1p-63F));
}

/// The weights' factors in `mixed` and in `own`.
struct Weights {
  Floats squares;
  Floats least;
};

/// `scale` is the same for all of a filter's channels, and keeps tiny filters clear of underflow.
HWY_INLINE Weights measure_weights(const Floats (&taps)[9], Floats scale) {
  Floats squares = all(0);
  Floats bits = all(0);
  Floats total = all(0);
  Floats largest = all(0);
  Floats least = hn::Inf(Tag());
  for (const Floats tap : taps) {
    const Floats size = hn::Abs(tap) * scale;
    squares = hn::MulAdd(size, size, squares);
    bits = hn::Or(bits, tap);
    total += size;
    largest = hn::Max(largest, hn::Abs(tap));
    // A direct sum of whole weights is exact, so they add nothing to `own`, which favours the direct sum.
    least = hn::Min(least, hn::IfThenZeroElse(hn::Round(tap) == tap, size));
  }
  // Nine 8-bit multiples of one power of two add nothing either. Adding `coarse` rounds off any further bits.
  const Floats coarse = largest * all(0x1p15F);
  Floats further_bits = all(0);
  for (const Floats tap : taps) further_bits += hn::Abs(hn::Abs(tap) + coarse - coarse - hn::Abs(tap));
  // The limit below allows for the least of nine weights being well under their mean. Weights of equal size
  // would stretch it, so they count no more than ordinary ones do.
  least = hn::Min(least, total * all(1.0F / 32));
  return {without_underflow(squares, bits), hn::IfThenElseZero(further_bits > all(0), least)};
}

template <int Tile>
struct Guard {
  static constexpr int side = Tile + 2;
  static constexpr int blocks = winograd_blocks(Tile);

  /// sqrt(C * mixed) may be at most this many times `own`. Trained networks pass nearly everywhere. The worst
  /// errors that these limits let through are about half of the bound.
  static constexpr float limit = Tile == 4 ? 512 : 128;

  /// Returns how much the transforms magnify the variance of rounding errors, for a pixel this far from the
  /// tile's edge. A pixel's gain is the product of its row's and its column's.
  static constexpr float gain(int inward) {
    if (inward == 0) return 0.33F;
    return Tile == 2 ? 0.83F : (inward == 1 ? 1.0F : 5.5F);
  }

  /// Stores the data's factor in `mixed`, and then that in `own` for each block, `plane` elements apart.
  template <typename Load>
  static HWY_INLINE void measure_data(const Load& load, float* to, int64_t plane,
                                      [[maybe_unused]] int64_t height, [[maybe_unused]] int64_t width) {
    Floats mixed = all(0);
    Floats bits = all(0);
#pragma GCC unroll 3
    for (int down = 0; down < side / 2; ++down) {
#pragma GCC unroll 3
      for (int across = 0; across < side / 2; ++across) {
        const Floats a = load(down, across);
        const Floats b = load(down, side - 1 - across);
        const Floats c = load(side - 1 - down, across);
        const Floats d = load(side - 1 - down, side - 1 - across);
        const Floats squares = hn::MulAdd(a, a, hn::MulAdd(b, b, hn::MulAdd(c, c, d * d)));
        mixed = hn::MulAdd(squares, all(gain(down) * gain(across)), mixed);
        bits = hn::Or3(hn::Or3(bits, a, b), c, d);
      }
    }
    hn::Store(without_underflow(mixed, bits), Tag(), to);
#pragma GCC unroll 4
    for (int block = 0; block < blocks; ++block) {
      const auto size = [&](int down, int across)
                            HWY_ATTR { return hn::Abs(load(block / 2 * 2 + down, block % 2 * 2 + across)); };
      Floats own = size(1, 1) + size(1, 2) + (size(2, 1) + size(2, 2));
      if constexpr (Tile == 2) own += least_rim(size, height, width);
      hn::Store(own, Tag(), to + (1 + block) * plane);
    }
  }

  /// Implements WinogradLoops::doubts.
  static HWY_FLATTEN bool test(float* method_planes, int64_t plane, const float* scales, int64_t filters,
                               int64_t channels, int64_t height, int64_t width) {
    float* planes = method_planes + side * side * plane;
    const Floats allowance = all(limit * limit / static_cast<float>(channels));
    const int64_t across = blocks > 1 && width > 2 ? plane : 0;
    const int64_t down = blocks > 1 && height > 2 ? 2 * plane : 0;
    Floats any = all(0);
    sums::for_each_part(filters, [&](int64_t at, sums::Part part) HWY_ATTR {
      // The weakest block decides for the tile. Judged alone, a block that holds an outlier could pass on
      // that pixel's smallest weight, with errors several times as large.
      const float* bounds = planes + plane + at;
      const Floats own = hn::Min(hn::Min(part.load(bounds), part.load(bounds + across)),
                                 hn::Min(part.load(bounds + down), part.load(bounds + down + across)));
      const Floats allowed = allowance * own * own;
      const Floats summed = measure_sums(method_planes + at, plane, part, part.load(scales + at));
      const Floats mixed = part.load(planes + at);
      // Sums this far beyond `mixed` have nearly equal terms, whose rounding errors are all of one sign.
      const Floats usual = hn::Min(allowed, mixed * all(12));
      // A difference is NaN or infinite if its first term is, so such a filter fails.
      const auto passes = hn::And(mixed - allowed <= all(0), summed - usual <= all(0));
      const Floats doubts = hn::IfThenZeroElse(passes, all(1));
      part.store(doubts, planes + at);
      any += doubts;
    });
    return !hn::AllTrue(Tag(), any == all(0));
  }

 private:
  /// `mixed` assumes that the channels' terms mostly cancel. Where they add up instead, each addition rounds
  /// a larger number. This returns the squares of the method's sums, weighted as the transform of the results
  /// magnifies them. It is about half of `mixed` for terms of random signs.
  static HWY_INLINE Floats measure_sums(const float* planes, int64_t plane, sums::Part part, Floats scale) {
    // With 4x4 tiles, the planes of the points 1.5 and -1.5 are multiplied by up to 1.5^3.
    const auto weight = [](int index) { return Tile == 4 && (index == 3 || index == 4) ? 11.4F : 1.0F; };
    Floats total = all(0);
#pragma GCC unroll 6
    for (int down = 0; down < side; ++down) {
      Floats row = all(0);
#pragma GCC unroll 6
      for (int across = 0; across < side; ++across) {
        const Floats sum = part.load(planes + (down * side + across) * plane) * scale;
        row = hn::MulAdd(weight(across) == 1 ? sum : sum * all(weight(across)), sum, row);
      }
      total = hn::MulAdd(row, all(weight(down) / 2), total);
    }
    return total;
  }

  /// Returns the least sum of |x| that any of a block's windows holds beyond the four middle pixels.
  template <typename Size>
  static HWY_INLINE Floats least_rim(const Size& size, int64_t height, int64_t width) {
    const Floats left = size(1, 0) + size(2, 0);
    const Floats right = size(1, 3) + size(2, 3);
    const auto with_row = [&](int row) HWY_ATTR {
      const Floats first = left + size(row, 0);
      return size(row, 1) + size(row, 2) + (width > 1 ? hn::Min(first, right + size(row, 3)) : first);
    };
    return height > 1 ? hn::Min(with_row(0), with_row(3)) : with_row(0);
  }
};

}  // namespace graphrun::cpu::HWY_NAMESPACE::guard
HWY_AFTER_NAMESPACE();

#endif
