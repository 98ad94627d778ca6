// These loops go through an axis in order. Neighbouring lines share a vector.
#include <algorithm>
#include <array>
#include <bit>

#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/scan_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <Combiner C, typename T>
struct Extremes {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag());

  static constexpr int64_t small_block = 128;

  /// This is scalar::displaces() without branches.
  template <bool Last>
  static HWY_INLINE bool displaces(T later, T best) {
    const T& low = C == Combiner::max ? best : later;
    const T& high = C == Combiner::max ? later : best;
    if constexpr (Last) return (low <= high) | scalar::is_nan(later);
    return !(high <= low) & !scalar::is_nan(best);
  }

  /// `Position` is as narrow as the length allows, so that the comparisons' lanes fit it.
  template <bool Last, typename Position>
  static void across_lines(Plane<const T> x, int64_t* positions, int64_t length, int64_t lines) {
    struct Leaders {
      std::array<T, most_scanned_lines> best;
      std::array<Position, most_scanned_lines> found;
    };
    // Updating one set in place would be compiled to branches and masked stores, which are slow with AVX2.
    std::array<Leaders, 2> sets;
    std::copy_n(x.data, lines, sets[0].best.begin());
    std::fill_n(sets[0].found.begin(), lines, 0);
    for (Position k = 1; k < length; ++k) {
      const T* row = x.at(k, 0).data;
      const Leaders& old = sets[(k - 1) % 2];
      Leaders& now = sets[k % 2];
#pragma GCC ivdep
      for (int64_t line = 0; line < lines; ++line) {
        const T value = row[line];
        const T best = old.best[line];
        const Position found = old.found[line];
        const bool wins = displaces<Last>(value, best);
        now.best[line] = wins ? value : best;
        now.found[line] = wins ? k : found;
      }
    }
    std::copy_n(sets[(length - 1) % 2].found.begin(), lines, positions);
  }

  /// Finds the extreme of a row of at least one vector, and then looks for it.
  template <bool Last>
  static HWY_INLINE int64_t along_row(const T* x, int64_t length) {
    const Tag tag;
    const auto at = [&](int64_t i) HWY_ATTR { return hn::LoadU(tag, x + std::min(i, length - lanes)); };
    const auto pick = [](Vector a, Vector b)
                          HWY_ATTR { return C == Combiner::max ? hn::Max(a, b) : hn::Min(a, b); };
    Vector extremes = at(0);
    auto nans = hn::MaskFalse(tag);
    for (int64_t i = 0; i < length; i += 2 * lanes) {
      if constexpr (std::is_floating_point_v<T>) nans = hn::Or(nans, hn::IsEitherNaN(at(i), at(i + lanes)));
      extremes = pick(extremes, pick(at(i), at(i + lanes)));
    }
    [[maybe_unused]] const bool has_nan = !hn::AllFalse(tag, nans);
    const Vector extreme = C == Combiner::max ? hn::MaxOfLanes(tag, extremes) : hn::MinOfLanes(tag, extremes);
    const auto place = [&](int64_t done) {
      return Last ? std::max<int64_t>(length - lanes - done, 0) : std::min(done, length - lanes);
    };
    const auto hits = [&](int64_t done) HWY_ATTR {
      const Vector values = hn::LoadU(tag, x + place(done));
      if constexpr (std::is_floating_point_v<T>) return has_nan ? hn::IsNaN(values) : values == extreme;
      return values == extreme;
    };
    int64_t done = 0;
    if (length <= 16 * lanes) {
      // Looking at all of a short row is faster than one mispredicted branch.
      int64_t step = lanes;
      for (int64_t i = 0; i + lanes < length; i += lanes, done += step)
        step *= int64_t{hn::AllFalse(tag, hits(i))};
    } else {
      while (hn::AllFalse(tag, hits(done))) done += lanes;
    }
    return place(done) +
           (Last ? hn::FindKnownLastTrue(tag, hits(done)) : hn::FindKnownFirstTrue(tag, hits(done)));
  }

  /// Blocks whose lines would leave most of a vector empty are transposed, a few at a time.
  template <bool Last>
  static void across_blocks(const T* x, int64_t* positions, int64_t blocks, int64_t length, int64_t lines) {
    constexpr int64_t group = 64;
    std::array<T, small_block * group> columns;
    std::array<int64_t, group> found;
    const CopyLoop copy = copy_loop(dtype_of<T>());
    const int64_t size = length * lines;
    for (int64_t block = 0; block < blocks; block += group) {
      const int64_t count = std::min(group, blocks - block);
      copy(Plane<const T>{x + (block * size), 1, size}.template as<const std::byte>(),
           Plane<T>{columns.data(), group, 1}.template as<std::byte>(), size, count);
      for (int64_t line = 0; line < lines; ++line) {
        int64_t* out = positions + (block * lines) + line;
        across_lines<Last, int32_t>({&columns[line * group], lines * group, 1},
                                    lines == 1 ? out : found.data(), length, count);
        for (int64_t k = 0; lines > 1 && k < count; ++k) out[k * lines] = found[k];
      }
    }
  }

  template <bool Last>
  static void find(const T* x, int64_t* positions, int64_t blocks, int64_t length, int64_t stride,
                   int64_t lines) {
    if (stride == 1 ? length < lanes : blocks > 1 && length * stride <= small_block)
      return across_blocks<Last>(x, positions, blocks, length, stride);
    const auto loop = length <= INT32_MAX ? across_lines<Last, int32_t> : across_lines<Last, int64_t>;
    for (int64_t block = 0; block < blocks; ++block, x += length * stride, positions += stride) {
      if (stride > 1) loop({x, stride, 1}, positions, length, lines);
      if (stride == 1) *positions = along_row<Last>(x, length);
    }
  }

  static void run(const ArgReduce& how, const std::byte* x, int64_t* positions, int64_t blocks,
                  int64_t length, int64_t stride, int64_t lines) {
    (how.last_of_ties ? find<true> : find<false>)(reinterpret_cast<const T*>(x), positions, blocks, length,
                                                  stride, lines);
  }
};

template <Combiner C, typename T>
struct Running {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  template <bool Exclusive>
  static HWY_INLINE T advance(Total& total, T x) {
    const Total before = total;
    total = scalar::apply<function_of(C)>(before, static_cast<Total>(x));
    return static_cast<T>(Exclusive ? before : total);
  }

  /// `x` and `out` point to the first element to be visited, and `step` leads to the next.
  template <bool Exclusive>
  static void scan(const T* HWY_RESTRICT x, T* HWY_RESTRICT out, int64_t length, int64_t step,
                   int64_t lines) {
    if (lines == 1) {
      Total total = scalar::identity<Total>(C);
#pragma GCC unroll 4
      for (int64_t k = 0; k < length; ++k) out[k * step] = advance<Exclusive>(total, x[k * step]);
      return;
    }
    std::array<Total, most_scanned_lines> totals;
    std::fill_n(totals.begin(), lines, scalar::identity<Total>(C));
    for (int64_t k = 0; k < length; ++k) {
      for (int64_t line = 0; line < lines; ++line)
        out[(k * step) + line] = advance<Exclusive>(totals[line], x[(k * step) + line]);
    }
  }

  static void run(const Prefix& how, const std::byte* x, std::byte* out, int64_t blocks, int64_t length,
                  int64_t stride, int64_t lines) {
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = (block * length * stride) + (how.reverse ? (length - 1) * stride : 0);
      (how.exclusive ? scan<true> : scan<false>)(reinterpret_cast<const T*>(x) + first,
                                                 reinterpret_cast<T*>(out) + first, length,
                                                 how.reverse ? -stride : stride, lines);
    }
  }
};

template <typename T>
int64_t sieve(const std::byte* bytes, int64_t count, const std::byte* bound, bool drops_below,
              int32_t* positions) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  const auto* x = reinterpret_cast<const T*>(bytes);
  const auto limit = hn::Set(tag, *reinterpret_cast<const T*>(bound));
  int32_t* end = positions;
  const auto take = [&](int64_t first, auto values, auto wanted) HWY_ATTR {
    uint64_t bits = hn::BitsFromMask(tag, hn::AndNot(drops_below ? values < limit : limit < values, wanted));
    for (; bits != 0; bits &= bits - 1) *end++ = static_cast<int32_t>(first + std::countr_zero(bits));
  };
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) take(i, hn::LoadU(tag, x + i), hn::FirstN(tag, lanes));
  if (i < count) take(i, hn::LoadN(tag, x + i, count - i), hn::FirstN(tag, count - i));
  return end - positions;
}

ArgReduceLoop find_arg_reduce_loop(Combiner combiner, DType dtype) {
  return with_type(dtype, [&]<typename T>() -> ArgReduceLoop {
    return combiner == Combiner::max ? Extremes<Combiner::max, Stored<T>>::run
                                     : Extremes<Combiner::min, Stored<T>>::run;
  });
}

PrefixLoop find_prefix_loop(Combiner combiner, DType dtype) {
  return with_type(dtype, [&]<typename T>() -> PrefixLoop {
    return combiner == Combiner::sum ? Running<Combiner::sum, Signless<Stored<T>>>::run
                                     : Running<Combiner::product, Signless<Stored<T>>>::run;
  });
}

SieveLoop find_sieve_loop(DType dtype) {
  return with_type(dtype, []<typename T>() -> SieveLoop { return sieve<Stored<T>>; });
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_arg_reduce_loop);
HWY_EXPORT(find_prefix_loop);
HWY_EXPORT(find_sieve_loop);

ArgReduceLoop arg_reduce_loop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_arg_reduce_loop)(combiner, dtype);
}

PrefixLoop prefix_loop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_prefix_loop)(combiner, dtype);
}

SieveLoop sieve_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_sieve_loop)(dtype); }

}  // namespace graphrun::cpu
#endif
