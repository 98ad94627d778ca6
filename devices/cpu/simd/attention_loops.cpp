// The products wait for memory and not for arithmetic, so they use vectors of at most 8 floats.
#include "devices/cpu/simd/attention_loops.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/attention_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/lanes-inl.h"
#include "devices/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using Tag = hn::CappedTag<float, AttentionLoops::unit>;
using Floats = hn::Vec<Tag>;
using FourTag = hn::FixedTag<float, 4>;
constexpr int64_t lanes = hn::MaxLanes(Tag());
constexpr int64_t line = 64 / sizeof(float);

// A tile keeps 3 by 4 vectors of sums, which leaves 4 of 16 registers to the factors.
constexpr int64_t tallest = 3;
constexpr int64_t widest = 4;

HWY_INLINE void fetch(const float* address) { __builtin_prefetch(address, 0, 3); }

/// Returns the sum of each vector's lanes.
template <typename D>
HWY_INLINE hn::Vec<FourTag> sums_of(D tag, const hn::Vec<D> (&vectors)[4]) {
  const hn::Repartition<double, D> pairs;
  const auto paired = [&](hn::Vec<D> a, hn::Vec<D> b) HWY_ATTR {
    return hn::BitCast(pairs, hn::InterleaveLower(tag, a, b) + hn::InterleaveUpper(tag, a, b));
  };
  const auto low = paired(vectors[0], vectors[1]);
  const auto high = paired(vectors[2], vectors[3]);
  const auto sums = hn::BitCast(tag, hn::InterleaveLower(pairs, low, high)) +
                    hn::BitCast(tag, hn::InterleaveUpper(pairs, low, high));
  if constexpr (hn::MaxLanes(D()) == 4) {
    return sums;
  } else {
    return hn::LowerHalf(FourTag(), sums) + hn::UpperHalf(FourTag(), sums);
  }
}

template <int64_t Rows>
HWY_NOINLINE void score_rows(Plane<const float> queries, const CachedRows& given, Plane<float> scores) {
  const CachedRows keys = given;
  for (int64_t first = 0; first < keys.count; first += widest) {
    const float* key[widest];
    Floats sums[Rows][widest];
#pragma GCC unroll 4
    for (int64_t k = 0; k < widest; ++k)
      key[k] = keys.plane.data + std::min(first + k, keys.count - 1) * keys.plane.row_stride;
#pragma GCC unroll 12
    for (int64_t k = 0; k < Rows * widest; ++k) sums[k / widest][k % widest] = hn::Zero(Tag());
    for (int64_t at = 0; at < keys.features; at += lanes) {
      // The prefetches are spread evenly, since a burst of them would hold up the arithmetic.
      const float* ahead = keys.ahead.at(first + ((at & (line / 2)) == 0 ? 0 : 2), 0).data + (at & -line);
      fetch(ahead);
      fetch(ahead + keys.ahead.row_stride);
      Floats query[Rows];
#pragma GCC unroll 4
      for (int64_t row = 0; row < Rows; ++row)
        query[row] = hn::LoadU(Tag(), queries.data + row * queries.row_stride + at);
#pragma GCC unroll 4
      for (int64_t k = 0; k < widest; ++k) {
        const Floats features = hn::LoadU(Tag(), key[k] + at);
#pragma GCC unroll 4
        for (int64_t row = 0; row < Rows; ++row)
          sums[row][k] = hn::MulAdd(query[row], features, sums[row][k]);
      }
    }
#pragma GCC unroll 4
    for (int64_t row = 0; row < Rows; ++row) {
      const auto four = sums_of(Tag(), sums[row]);
      float* out = scores.data + row * scores.row_stride + first;
      first + widest <= keys.count ? hn::StoreU(four, FourTag(), out)
                                   : store_lanes(four, FourTag(), out, keys.count - first);
    }
  }
}

/// Returns the height of the next tile, such that no tile but a lone one has a single row.
int64_t height_for(int64_t rows) { return rows == tallest + 1 ? 2 : std::min(rows, tallest); }

void score(Plane<const float> queries, int64_t rows, const CachedRows& keys, Plane<float> scores) {
  for (int64_t row = 0, height = 0; row < rows; row += height) {
    height = height_for(rows - row);
    (height == 3   ? score_rows<3>
     : height == 2 ? score_rows<2>
                   : score_rows<1>)(queries.at(row, 0), keys, scores.at(row, 0));
  }
}

/// Max may pass over a NaN, which still reaches the result through the sum.
HWY_FLATTEN void weigh(float* scores, int64_t rows, int64_t length, float* tallies) {
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const math::Tag tag;
  constexpr int64_t step = hn::MaxLanes(math::Tag());
  const int64_t whole = length / step * step;
  const int64_t rest = length - whole;
  for (; rows > 0; --rows, scores += length, tallies += 2) {
    math::Floats last = hn::LoadNOr(math::all(lowest), tag, scores + whole, rest);
    math::Floats most = last;
    for (int64_t at = 0; at < whole; at += step) most = hn::Max(most, hn::LoadU(tag, scores + at));
    tallies[0] = hn::ReduceMax(tag, most);
    const math::Floats base = math::all(tallies[0] == lowest ? 0 : tallies[0]);
    last = rest > 0 ? math::exp_of_negative(last - base) : math::all(0);
    math::Floats sums = last;
    for (int64_t at = 0; at < whole; at += step) {
      const math::Floats weights = math::exp_of_negative(hn::LoadU(tag, scores + at) - base);
      hn::StoreU(weights, tag, scores + at);
      sums += weights;
    }
    tallies[1] = hn::ReduceSum(tag, sums);
    const math::Floats factor = math::all(tallies[1] == 0 ? 0 : 1 / tallies[1]);
    for (int64_t at = 0; at < whole; at += step)
      hn::StoreU(hn::LoadU(tag, scores + at) * factor, tag, scores + at);
    if (rest > 0) store_lanes(last * factor, tag, scores + whole, rest);
  }
}

template <int64_t Rows, int64_t Vectors>
HWY_NOINLINE void mix_tile(Plane<const float> weights, const CachedRows& given, int64_t column,
                           float* results) {
  const CachedRows values = given;
  const auto result = [&](int64_t k) {
    return results + k / Vectors * values.features + column + k % Vectors * lanes;
  };
  Floats sums[Rows][Vectors];
#pragma GCC unroll 12
  for (int64_t k = 0; k < Rows * Vectors; ++k) sums[k / Vectors][k % Vectors] = hn::LoadU(Tag(), result(k));
  const float* value = values.plane.data + column;
  const float* ahead = values.ahead.data + column;
  for (int64_t key = 0; key < values.count;
       ++key, value += values.plane.row_stride, ahead += values.ahead.row_stride) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < Vectors * lanes; at += line) fetch(ahead + at);
    Floats weight[Rows];
#pragma GCC unroll 4
    for (int64_t row = 0; row < Rows; ++row)
      weight[row] = hn::Set(Tag(), weights.data[row * weights.row_stride + key]);
#pragma GCC unroll 4
    for (int64_t v = 0; v < Vectors; ++v) {
      const Floats features = hn::LoadU(Tag(), value + v * lanes);
#pragma GCC unroll 4
      for (int64_t row = 0; row < Rows; ++row) sums[row][v] = hn::MulAdd(weight[row], features, sums[row][v]);
    }
  }
#pragma GCC unroll 12
  for (int64_t k = 0; k < Rows * Vectors; ++k) hn::StoreU(sums[k / Vectors][k % Vectors], Tag(), result(k));
}

template <int64_t Rows>
void mix_rows(Plane<const float> weights, const CachedRows& values, float* results) {
  int64_t column = 0;
  for (; column + widest * lanes <= values.features; column += widest * lanes)
    mix_tile<Rows, widest>(weights, values, column, results);
  for (; column < values.features; column += lanes) mix_tile<Rows, 1>(weights, values, column, results);
}

void mix(Plane<const float> weights, int64_t rows, const CachedRows& values, float* results) {
  for (int64_t row = 0, height = 0; row < rows; row += height) {
    height = height_for(rows - row);
    (height == 3   ? mix_rows<3>
     : height == 2 ? mix_rows<2>
                   : mix_rows<1>)(weights.at(row, 0), values, results + row * values.features);
  }
}

AttentionLoops find_attention_loops() { return {score, weigh, mix}; }

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_attention_loops);

AttentionLoops attention_loops() { return HWY_DYNAMIC_DISPATCH(find_attention_loops)(); }

}  // namespace graphrun::cpu
#endif
