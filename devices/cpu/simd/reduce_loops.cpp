// These loops combine elements. The order is fixed in the source, so every instruction set gives the same
// bits; the compiler vectorises across the independent totals.
#include <algorithm>
#include <array>
#include <optional>

#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/reduce_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Finds the largest or smallest of many floats in any order. It returns nothing where the order could change
/// the result's bits: if there is a NaN, or if the result is a zero and the row has zeros of both signs.
template <Combiner C, typename T>
HWY_INLINE std::optional<T> plain_extreme(const T* x, int64_t length) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  if (length < lanes) return std::nullopt;
  using Vector = hn::Vec<decltype(tag)>;
  const auto pick = [](Vector a, Vector b)
                        HWY_ATTR { return C == Combiner::max ? hn::Max(a, b) : hn::Min(a, b); };
  // The last vector may overlap the one before it.
  Vector extremes = hn::LoadU(tag, x + length - lanes);
  auto has_nan = hn::IsNaN(extremes);
  int64_t i = 0;
  const auto at = [&](int64_t k) HWY_ATTR { return hn::LoadU(tag, x + i + (k * lanes)); };
  for (; i + (4 * lanes) <= length; i += 4 * lanes) {
    has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(at(0), at(1)), hn::IsEitherNaN(at(2), at(3))));
    extremes = pick(extremes, pick(pick(at(0), at(1)), pick(at(2), at(3))));
  }
  for (; i + lanes < length; i += lanes) {
    has_nan = hn::Or(has_nan, hn::IsNaN(at(0)));
    extremes = pick(extremes, at(0));
  }
  const T extreme = C == Combiner::max ? hn::ReduceMax(tag, extremes) : hn::ReduceMin(tag, extremes);
  auto is_unsure = has_nan;
  for (i = 0; extreme == 0 && i < length; i += lanes) {
    const hn::RebindToUnsigned<decltype(tag)> bits;
    const Vector values = hn::LoadU(tag, x + std::min(i, length - lanes));
    const auto differs = hn::BitCast(bits, values) != hn::BitCast(bits, hn::Set(tag, extreme));
    is_unsure = hn::Or(is_unsure, hn::And(values == hn::Zero(tag), hn::RebindMask(tag, differs)));
  }
  return hn::AllFalse(tag, is_unsure) ? std::optional(extreme) : std::nullopt;
}

template <Combiner C, typename T>
struct Combining {
  static constexpr bool widens = total_type(C, dtype_of<T>()) != dtype_of<T>();
  using Total = std::conditional_t<widens, double, T>;
  static constexpr Total identity = scalar::identity<Total>(C);
  static constexpr int64_t lanes = 16;

  static HWY_INLINE Total combine(Total a, Total b) { return scalar::apply<function_of(C)>(a, b); }

  template <typename X>
  static HWY_INLINE void combine_into(Total* HWY_RESTRICT totals, const X* HWY_RESTRICT x, int64_t width) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < width; ++i) totals[i] = combine(totals[i], x[i]);
  }

  template <typename X>
  static HWY_NOINLINE void down_columns(const X* x, Total* totals, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; ++row) combine_into(totals, x + row * width, width);
  }

  static HWY_INLINE Total along_row(const T* x, Total total, int64_t length) {
    if constexpr (std::is_floating_point_v<T> && (C == Combiner::max || C == Combiner::min)) {
      if (const std::optional<T> extreme = plain_extreme<C>(x, length)) return combine(total, *extreme);
    }
    std::array<Total, lanes> totals;
    totals.fill(identity);
    int64_t i = 0;
    // A long row has twice as many totals, since each of them waits for its last term.
    if (length >= 16 * lanes) {
      std::array<Total, lanes> more = totals;
      for (; i + (2 * lanes) <= length; i += 2 * lanes) {
        combine_into(totals.data(), x + i, lanes);
        combine_into(more.data(), x + i + lanes, lanes);
      }
      combine_into(totals.data(), more.data(), lanes);
    }
    for (; i + lanes <= length; i += lanes) combine_into(totals.data(), x + i, lanes);
    combine_into(totals.data(), totals.data() + 8, 8);
    combine_into(totals.data(), totals.data() + 4, 4);
    total = combine(total, combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])));
    for (; i < length; ++i) total = combine(total, x[i]);
    return total;
  }

  /// Many rows that are too narrow for vectors are taken several at a time, as fewer and wider ones.
  static void down_any_columns(const T* x, Total* totals, int64_t rows, int64_t width) {
    constexpr int64_t wide = 4 * lanes;
    const int64_t group = wide / width;
    int64_t done = 0;
    if (group > 1 && rows >= 4 * group) {
      std::array<Total, wide> grouped;
      grouped.fill(identity);
      down_columns(x, grouped.data(), rows / group, group * width);
      down_columns(grouped.data(), totals, group, width);
      done = rows / group * group;
    }
    down_columns(x + done * width, totals, rows - done, width);
  }

  /// For blocks too small for vectors, the inner loop goes across them, so its iterations are independent.
  static void across_blocks(const T* x, Total* totals, int64_t blocks, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        const T* in = x + row * width + column;
        Total* HWY_RESTRICT out = totals + column;
        for (int64_t block = 0; block < blocks; ++block) {
          out[block * width] = combine(out[block * width], in[block * rows * width]);
        }
      }
    }
  }

  /// Short rows are transposed, a few at a time, so that each lane combines a row of its own.
  static void across_rows(const T* x, Total* totals, int64_t rows, int64_t length) {
    constexpr int64_t group = 256;
    std::array<T, lanes * group> columns;
    const CopyLoop copy = copy_loop(dtype_of<T>());
    for (int64_t row = 0; row < rows; row += group) {
      const int64_t count = std::min(group, rows - row);
      copy(Plane<const T>{x + (row * length), 1, length}.template as<const std::byte>(),
           Plane<T>{columns.data(), count, 1}.template as<std::byte>(), length, count);
      down_columns(columns.data(), totals + row, length, count);
    }
  }

  static void reduce(const std::byte* bytes, std::byte* out, int64_t blocks, int64_t rows, int64_t width) {
    const auto* x = reinterpret_cast<const T*>(bytes);
    auto* totals = reinterpret_cast<Total*>(out);
    if (rows < lanes && width == 1 && blocks >= lanes) return across_rows(x, totals, blocks, rows);
    if (rows < lanes && width < lanes) return across_blocks(x, totals, blocks, rows, width);
    for (int64_t block = 0; block < blocks; ++block, x += rows * width, totals += width) {
      if (width == 1) {
        *totals = along_row(x, *totals, rows);
      } else {
        down_any_columns(x, totals, rows, width);
      }
    }
  }
};

ReduceLoop find_reduce_loop(Combiner combiner, DType dtype) {
  return with_type(dtype, [&]<typename T>() -> ReduceLoop {
    if constexpr (!Half<T>) {
      if (combiner == Combiner::sum) return Combining<Combiner::sum, Signless<T>>::reduce;
      if (combiner == Combiner::product) return Combining<Combiner::product, Signless<T>>::reduce;
      if (combiner == Combiner::max) return Combining<Combiner::max, Stored<T>>::reduce;
      return Combining<Combiner::min, Stored<T>>::reduce;
    }
    GRAPHRUN_UNREACHABLE();
  });
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_reduce_loop);

ReduceLoop reduce_loop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_reduce_loop)(combiner, dtype);
}

}  // namespace graphrun::cpu
#endif
