// Winograd's transforms F(2x2, 3x3) and F(4x4, 3x3) work on vectors of channels. Each is a transform of one
// line, applied to a tile's columns and then to its rows.
#include "devices/cpu/simd/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/winograd_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/epilogue-inl.h"
#include "devices/cpu/simd/winograd_guard-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using sums::Floats;
using sums::lanes;
using sums::Part;
using sums::Tag;

HWY_INLINE Floats all(double value) { return hn::Set(Tag(), static_cast<float>(value)); }

/// Interpolates at 0, 1, -1 and infinity.
struct Two {
  static constexpr int tile = 2;
  static constexpr int side = 4;

  static HWY_INLINE void weights(const Floats (&g)[3], Floats (&out)[side]) {
    out[0] = g[0];
    out[1] = (g[0] + g[2] + g[1]) * all(0.5);
    out[2] = (g[0] + g[2] - g[1]) * all(0.5);
    out[3] = g[2];
  }

  static HWY_INLINE void data(const Floats (&d)[side], Floats (&out)[side]) {
    out[0] = d[0] - d[2];
    out[1] = d[1] + d[2];
    out[2] = d[2] - d[1];
    out[3] = d[1] - d[3];
  }

  static HWY_INLINE void results(const Floats (&m)[side], Floats (&out)[tile]) {
    out[0] = m[0] + m[1] + m[2];
    out[1] = m[1] - m[2] - m[3];
  }
};

/// Interpolates at 0, a, -a, b, -b and infinity. Points on either side of 1 magnify rounding errors less than
/// the usual 1 and 2, and the powers of these two are exact in float32.
struct Four {
  static constexpr int tile = 4;
  static constexpr int side = 6;
  static constexpr double a = 0.625;
  static constexpr double b = 1.5;

  /// Stores the filter's values at p and -p, divided by those of the points' Lagrange polynomials.
  static HWY_INLINE void weight_pair(const Floats (&g)[3], double p, double other, Floats* out) {
    const Floats even = hn::MulAdd(all(p * p), g[2], g[0]);
    const Floats scale = all(1 / (2 * p * p * (p * p - other * other)));
    out[0] = hn::MulAdd(all(p), g[1], even) * scale;
    out[1] = hn::NegMulAdd(all(p), g[1], even) * scale;
  }

  static HWY_INLINE void weights(const Floats (&g)[3], Floats (&out)[side]) {
    out[0] = g[0] * all(1 / (a * a * b * b));
    weight_pair(g, a, b, out + 1);
    weight_pair(g, b, a, out + 3);
    out[5] = g[2];
  }

  static HWY_INLINE void data_pair(const Floats (&d)[side], double p, double other, Floats* out) {
    const Floats even = hn::NegMulAdd(all(other * other), d[2], d[4]);
    const Floats odd = hn::NegMulAdd(all(other * other), d[1], d[3]);
    out[0] = hn::MulAdd(all(p), odd, even);
    out[1] = hn::NegMulAdd(all(p), odd, even);
  }

  static HWY_INLINE Floats data_end(Floats low, Floats middle, Floats high) {
    return hn::MulAdd(all(a * a * b * b), low, hn::NegMulAdd(all(a * a + b * b), middle, high));
  }

  static HWY_INLINE void data(const Floats (&d)[side], Floats (&out)[side]) {
    out[0] = data_end(d[0], d[2], d[4]);
    data_pair(d, a, b, out + 1);
    data_pair(d, b, a, out + 3);
    out[5] = data_end(d[1], d[3], d[5]);
  }

  static HWY_INLINE void results(const Floats (&m)[side], Floats (&out)[tile]) {
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    out[0] = m[0] + even_a + even_b;
    out[1] = hn::MulAdd(all(a), odd_a, all(b) * odd_b);
    out[2] = hn::MulAdd(all(a * a), even_a, all(b * b) * even_b);
    out[3] = hn::MulAdd(all(a * a * a), odd_a, hn::MulAdd(all(b * b * b), odd_b, m[5]));
  }
};

/// Transforms the square of load(row, column), and calls take(row, its vectors) for each row of the result.
template <int From, int To, void (*Line)(const Floats (&)[From], Floats (&)[To]), typename Load,
          typename Take>
HWY_INLINE void transform(const Load& load, const Take& take) {
  Floats half[To][From];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    Floats in[From];
    Floats out[To];
#pragma GCC unroll 6
    for (int row = 0; row < From; ++row) in[row] = load(row, column);
    Line(in, out);
#pragma GCC unroll 6
    for (int row = 0; row < To; ++row) half[row][column] = out[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    Floats out[To];
    Line(half[row], out);
    take(row, out);
  }
}

/// Nine vectors hold the taps of one vector of channels. As 9 is odd, a tap's elements all lie in different
/// lanes of them, so they can be blended into one vector and then put in order.
HWY_FLATTEN int64_t separate_taps(const float* filter, int64_t channels, float* taps) {
  const hn::RebindToSigned<Tag> integers;
  const auto lane = hn::Iota(integers, 0);
  const Floats remainders = hn::ConvertTo(Tag(), lane % hn::Set(integers, 9));
  // The unpacked weights are seldom in a cache.
  for (int64_t k = 0; k < 9 * channels; k += 64 / sizeof(float)) __builtin_prefetch(filter + k, 0, 2);
  int64_t at = 0;
  for (; at + lanes <= channels; at += lanes) {
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) {
      Floats blend = hn::LoadU(Tag(), filter + 9 * at);
#pragma GCC unroll 8
      for (int64_t k = 1; k < 9; ++k) {
        const auto holds_tap = remainders == all(static_cast<double>((tap + (9 - k) * lanes) % 9));
        blend = hn::IfThenElse(holds_tap, hn::LoadU(Tag(), filter + 9 * at + k * lanes), blend);
      }
      const auto order =
          hn::And(lane * hn::Set(integers, 9) + hn::Set(integers, tap), hn::Set(integers, lanes - 1));
      hn::StoreU(hn::TableLookupLanes(blend, hn::IndicesFromVec(Tag(), order)), Tag(),
                 taps + tap * channels + at);
    }
  }
  return at;
}

template <typename F>
struct Loops {
  using Guard = guard::Guard<F::tile>;
  static constexpr int side = F::side;

  static HWY_INLINE void scatter(const Floats (&values)[side], float*& to, int64_t plane) {
#pragma GCC unroll 6
    for (const Floats& value : values) {
      hn::Store(value, Tag(), to);
      to += plane;
    }
  }

  static HWY_FLATTEN void weights(const float* taps, int64_t count, float* planes, int64_t plane) {
    for (int64_t at = 0; at < count; at += lanes) {
      Floats given[9];
      for (int tap = 0; tap < 9; ++tap) given[tap] = hn::Load(Tag(), taps + tap * count + at);
      float* to = planes + at;
      transform<3, side, F::weights>([&](int row, int column) HWY_ATTR { return given[row * 3 + column]; },
                                     [&](int /*row*/, const Floats(&values)[side])
                                         HWY_ATTR { scatter(values, to, plane); });
      const guard::Weights measures = guard::measure_weights(given, hn::Load(Tag(), taps + 9 * count + at));
      hn::Store(measures.squares, Tag(), to);
      hn::Store(measures.least, Tag(), to + plane);
    }
  }

  static HWY_FLATTEN void data(const float* const* pixels, int64_t channels, float* planes, int64_t plane,
                               int64_t height, int64_t width) {
    sums::for_each_part(channels, [&](int64_t at, Part part) HWY_ATTR {
      float* to = planes + at;
      const auto load = [&](int row, int column)
                            HWY_ATTR { return part.load(pixels[row * side + column] + at); };
      transform<side, side, F::data>(
          load, [&](int /*row*/, const Floats(&values)[side]) HWY_ATTR { scatter(values, to, plane); });
      Guard::measure_data(load, to, plane, height, width);
    });
  }

  static HWY_FLATTEN void results(const float* planes, int64_t plane, int64_t filters, const Target& target,
                                  int64_t line, int64_t height, int64_t width) {
    const Target out = target;
    const sums::Finisher finisher(out);
    sums::for_each_part(filters, [&](int64_t at, Part part) HWY_ATTR {
      const auto store_line = [&](int row, const Floats(&values)[F::tile]) HWY_ATTR {
        if (row >= height) return;
#pragma GCC unroll 4
        for (int column = 0; column < F::tile; ++column) {
          if (column >= width) break;
          Floats value[] = {values[column]};
          finisher.apply(value, row * line + column, at, part);
          part.store(value[0], out.data + (row * line + column) * out.row_stride + at);
        }
      };
      transform<side, F::tile, F::results>(
          [&](int row, int column)
              HWY_ATTR { return part.load(planes + (row * side + column) * plane + at); },
          store_line);
    });
    for (int64_t row = 0; row < height; ++row) finish_rest(out.at(row * line, 0), width, filters);
  }

  static HWY_FLATTEN std::array<float, 4> direct(const float* const* pixels, const float* taps,
                                                 int64_t channels) {
    // Each row of taps has totals of its own, so that the additions do not wait for each other.
    Floats totals[3][4];
#pragma GCC unroll 12
    for (int k = 0; k < 12; ++k) totals[k / 4][k % 4] = all(0);
    sums::for_each_part(channels, [&](int64_t at, Part part) HWY_ATTR {
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        const Floats weight = part.load(taps + tap * channels + at);
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) {
          const float* pixel = pixels[(k / 2 + tap / 3) * side + k % 2 + tap % 3];
          totals[tap / 3][k] = hn::MulAdd(weight, part.load(pixel + at), totals[tap / 3][k]);
        }
      }
    });
    std::array<float, 4> block;
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) block[k] = hn::ReduceSum(Tag(), totals[0][k] + totals[1][k] + totals[2][k]);
    return block;
  }

  static WinogradLoops table() { return {weights, data, Guard::test, results, direct, separate_taps}; }
};

WinogradLoops find_winograd_loops(int tile) {
  if (tile == Two::tile) return Loops<Two>::table();
  GRAPHRUN_ASSERT(tile == Four::tile);
  return Loops<Four>::table();
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_winograd_loops);

WinogradLoops winograd_loops(int tile) { return HWY_DYNAMIC_DISPATCH(find_winograd_loops)(tile); }

}  // namespace graphrun::cpu
#endif
