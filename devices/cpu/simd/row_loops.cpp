// In Softmax and Normalize, each pass over a row ends in a long series of dependent instructions. Short rows
// therefore go through the passes in groups, so that their latencies overlap.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/row_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/lanes-inl.h"
#include "devices/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
struct Rows {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag());

  /// Loads and stores up to one vector of a row.
  template <bool Whole>
  struct Part {
    int64_t start;
    int64_t count;

    HWY_INLINE Vector load(const T* row) const {
      return Whole ? hn::LoadU(Tag(), row + start) : hn::LoadN(Tag(), row + start, count);
    }
    HWY_INLINE void store(Vector values, T* row) const {
      Whole ? hn::StoreU(values, Tag(), row + start) : store_lanes(values, Tag(), row + start, count);
    }
    HWY_INLINE Vector padded(Vector values, Vector padding) const {
      return Whole ? values : hn::IfThenElse(hn::FirstN(Tag(), count), values, padding);
    }
  };

  static HWY_INLINE Vector all(double value) { return hn::Set(Tag(), static_cast<T>(value)); }

  template <typename Visit>
  static HWY_INLINE void for_each_part(int64_t start, int64_t end, const Visit& visit) {
    for (; start + lanes <= end; start += lanes) visit(Part<true>{start, lanes});
    if (start < end) visit(Part<false>{start, end - start});
  }

  /// The sums of stretches this long are added in double, so that the error does not grow with a row's
  /// length.
  static constexpr int64_t stretch = 64 * lanes;

  /// Returns the sum of term(part) over the parts of a row.
  template <typename Term>
  static HWY_INLINE double sum(int64_t length, const Term& term) {
    double total = 0;
    for (int64_t start = 0; start < length; start += stretch) {
      Vector totals = all(0);
      for_each_part(start, std::min(start + stretch, length),
                    [&](auto part) HWY_ATTR { totals += part.padded(term(part), all(0)); });
      total += hn::ReduceSum(Tag(), totals);
    }
    return total;
  }

  static HWY_INLINE Vector exp_of_negative(Vector x) {
    if constexpr (std::is_same_v<T, float>) {
      return math::exp_of_negative(x);
    } else {
      return math::wide_exp(x);
    }
  }

  static constexpr int64_t most_rows = 8;

  /// Calls visit(x, out, count) for groups of rows that stay in the first-level cache.
  template <typename Visit>
  static HWY_INLINE void for_each_group(const std::byte* in, std::byte* out, int64_t rows, int64_t length,
                                        const Visit& visit) {
    constexpr int64_t most_elements = 2048;
    const int64_t group = std::clamp<int64_t>(most_elements / length, 1, most_rows);
    for (int64_t row = 0; row < rows; row += group) {
      visit(reinterpret_cast<const T*>(in) + row * length, reinterpret_cast<T*>(out) + row * length,
            std::min(group, rows - row));
    }
  }

  /// Max may pass over a NaN, which still reaches every result through the sum.
  static HWY_INLINE T largest_of(const T* x, int64_t length) {
    Vector largest = hn::Set(Tag(), x[0]);
    int64_t done = 0;
    for (; done + (4 * lanes) <= length; done += 4 * lanes) {
      const auto at = [&](int64_t k) HWY_ATTR { return hn::LoadU(Tag(), x + done + (k * lanes)); };
      largest = hn::Max(largest, hn::Max(hn::Max(at(0), at(1)), hn::Max(at(2), at(3))));
    }
    for_each_part(done, length, [&](auto part) HWY_ATTR {
      largest = hn::Max(largest, part.padded(part.load(x), largest));
    });
    return hn::ReduceMax(Tag(), largest);
  }

  /// Rows up to this long would leave most of a vector empty, so each lane takes a row of its own.
  static constexpr int64_t short_row = 12;
  static constexpr int64_t short_rows = 64;

  /// Takes the softmax, in place, of as many rows as a vector has lanes. Their elements are `short_rows`
  /// apart.
  static HWY_INLINE void softmax_in_lanes(const Softmax& how, T* x, int64_t length) {
    const auto at = [&](int64_t k) HWY_ATTR { return hn::LoadU(Tag(), x + (k * short_rows)); };
    Vector top = at(0);
    for (int64_t k = 1; k < length; ++k) top = hn::Max(top, at(k));
    // The total less one term of 1 is summed, so that the logarithm loses none of the small terms.
    Vector ones = all(-1);
    Vector others = all(0);
    for (int64_t k = 0; k < length; ++k) {
      const Vector shifted = at(k) - top;
      const Vector weights = exp_of_negative(shifted);
      ones += hn::IfThenElseZero(shifted == all(0), all(1));
      others += hn::IfThenZeroElse(shifted == all(0), weights);
      hn::StoreU(how.logarithm ? shifted : weights, Tag(), x + (k * short_rows));
    }
    const Vector excess = ones + others;
    const Vector last = how.logarithm ? hn::IfThenElse(hn::IsNaN(excess), excess, hn::Log1p(Tag(), excess))
                                      : all(1) / (excess + all(1));
    for (int64_t k = 0; k < length; ++k)
      hn::StoreU(how.logarithm ? at(k) - last : at(k) * last, Tag(), x + (k * short_rows));
  }

  static HWY_NOINLINE void softmax_of_short_rows(const Softmax& how, const std::byte* in, std::byte* result,
                                                 int64_t rows, int64_t length) {
    std::array<T, short_row * short_rows> columns{};
    auto* bytes = reinterpret_cast<std::byte*>(columns.data());
    const CopyLoop copy = copy_loop(dtype_of<T>());
    for (int64_t row = 0; row < rows; row += short_rows) {
      const int64_t count = std::min(short_rows, rows - row);
      const int64_t offset = row * length * sizeof(T);
      copy({in + offset, 1, length}, {bytes, short_rows, 1}, length, count);
      for (int64_t first = 0; first < count; first += lanes) softmax_in_lanes(how, &columns[first], length);
      copy({bytes, 1, short_rows}, {result + offset, length, 1}, count, length);
    }
  }

  /// Up to this length, combining each row's lanes by itself would take as long as the exponentials.
  static constexpr int64_t medium_row = 256;

  /// Takes at most as many rows as a vector has lanes, and combines the lanes of all of them together. The
  /// end of each row is stored last, since a load that overlaps a partial store must wait for it.
  static HWY_NOINLINE HWY_FLATTEN void softmax_of_medium_rows(const T* x, T* out, int64_t rows,
                                                              int64_t length) {
    const int64_t whole = (length - 1) / lanes * lanes;
    const Part<false> last{whole, length - whole};
    Vector ends[lanes];
    Vector totals[lanes];
    std::array<T, lanes> numbers;
    for (int64_t row = 0; row < rows; ++row) {
      const T* in = x + (row * length);
      Vector largest = ends[row] = last.padded(last.load(in), all(-std::numeric_limits<double>::infinity()));
      for (int64_t at = 0; at < whole; at += lanes) largest = hn::Max(largest, hn::LoadU(Tag(), in + at));
      totals[row] = largest;
    }
    for (int64_t row = rows; row < lanes; ++row) totals[row] = all(1);
    combine_lanes<lanes, Tag>(totals, numbers.data(),
                              [](Vector a, Vector b) HWY_ATTR { return hn::Max(a, b); });
    for (int64_t row = 0; row < rows; ++row) {
      const Vector top = hn::Set(Tag(), numbers[row]);
      Vector total = ends[row] = last.padded(exp_of_negative(last.padded(ends[row] - top, all(0))), all(0));
      for (int64_t at = row * length; at < (row * length) + whole; at += lanes) {
        const Vector weights = exp_of_negative(hn::LoadU(Tag(), x + at) - top);
        hn::StoreU(weights, Tag(), out + at);
        total += weights;
      }
      totals[row] = total;
    }
    for (int64_t row = rows; row < lanes; ++row) totals[row] = all(1);
    add_lanes<lanes, Tag>(totals, numbers.data());
    hn::StoreU(all(1) / hn::LoadU(Tag(), numbers.data()), Tag(), numbers.data());
    for (int64_t row = 0; row < rows; ++row) {
      const Vector factor = hn::Set(Tag(), numbers[row]);
      for (int64_t at = row * length; at < (row * length) + whole; at += lanes)
        hn::StoreU(hn::LoadU(Tag(), out + at) * factor, Tag(), out + at);
    }
    for (int64_t row = 0; row < rows; ++row)
      last.store(ends[row] * hn::Set(Tag(), numbers[row]), out + (row * length));
  }

  static HWY_FLATTEN void softmax(const Softmax& how, const std::byte* in, std::byte* result, int64_t rows,
                                  int64_t length) {
    if (length <= short_row) return softmax_of_short_rows(how, in, result, rows, length);
    if (length <= medium_row && !how.logarithm) {
      for (int64_t row = 0; row < rows; row += lanes) {
        softmax_of_medium_rows(reinterpret_cast<const T*>(in) + (row * length),
                               reinterpret_cast<T*>(result) + (row * length), std::min(lanes, rows - row),
                               length);
      }
      return;
    }
    for_each_group(in, result, rows, length, [&](const T* xs, T* outs, int64_t count) HWY_ATTR {
      std::array<T, most_rows> largest;
      std::array<double, most_rows> totals;
      for (int64_t row = 0; row < count; ++row) largest[row] = largest_of(xs + row * length, length);
      for (int64_t row = 0; row < count; ++row) {
        const Vector top = hn::Set(Tag(), largest[row]);
        const T* x = xs + row * length;
        T* out = outs + row * length;
        totals[row] = sum(length, [&](auto part) HWY_ATTR {
          const Vector weights = exp_of_negative(part.load(x) - top);
          part.store(weights, out);
          return weights;
        });
      }
      for (int64_t row = 0; row < count; ++row) {
        const T* x = xs + row * length;
        T* out = outs + row * length;
        if (how.logarithm) {
          const Vector top = hn::Set(Tag(), largest[row]);
          // A total below 2 is one term of 1 plus small ones that it rounded, so those are summed apart.
          const auto other = [&](auto part)
                                 HWY_ATTR { return hn::IfThenZeroElse(part.load(x) == top, part.load(out)); };
          const Vector shift = all(totals[row] < 2 ? std::log1p(sum(length, other)) : std::log(totals[row]));
          for_each_part(0, length, [&](auto part) HWY_ATTR { part.store(part.load(x) - top - shift, out); });
        } else {
          const Vector factor = all(1 / totals[row]);
          for_each_part(0, length, [&](auto part) HWY_ATTR { part.store(part.load(out) * factor, out); });
        }
      }
    });
  }

  /// A row's mean is `estimate + missed`. One number would not do: a mean far from 0 is rounded by more than
  /// a small spread can bear, and a row of equal numbers would not give zeros.
  struct Moments {
    T estimate = 0;
    T missed = 0;
    double variance = 0;
  };

  static HWY_INLINE void measure_spread(const T* x, int64_t length, bool centered, Moments& moments) {
    const Vector estimate = hn::Set(Tag(), moments.estimate);
    double excess = 0;
    double squares = 0;
    for (int64_t start = 0; start < length; start += stretch) {
      Vector excesses = all(0);
      Vector square_sums = all(0);
      for_each_part(start, std::min(start + stretch, length), [&](auto part) HWY_ATTR {
        const Vector deviation = part.padded(part.load(x) - estimate, all(0));
        excesses += deviation;
        square_sums += deviation * deviation;
      });
      excess += hn::ReduceSum(Tag(), excesses);
      squares += hn::ReduceSum(Tag(), square_sums);
    }
    const double missed = centered ? excess / static_cast<double>(length) : 0;
    moments.missed = static_cast<T>(missed);
    moments.variance = std::max(squares / static_cast<double>(length) - missed * missed, 0.0);
  }

  /// Normalizes a row whose squares T cannot hold.
  static HWY_NOINLINE void normalize_widely(const Normalize& how, const T* x, const T* scale, const T* shift,
                                            T* out, int64_t length) {
    using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;
    const auto mean_of = [&](auto term) {
      Wide total = 0;
      for (int64_t k = 0; k < length; ++k) total += term(Wide{x[k]});
      return total / static_cast<Wide>(length);
    };
    const Wide estimate = how.centered ? mean_of([](Wide value) { return value; }) : 0;
    const Wide missed = how.centered ? mean_of([&](Wide value) { return value - estimate; }) : 0;
    const auto centered = [&](Wide value) { return value - estimate - missed; };
    const Wide variance = mean_of([&](Wide value) { return centered(value) * centered(value); });
    const Wide factor = 1 / std::sqrt(variance + how.epsilon);
    for (int64_t k = 0; k < length; ++k) {
      const Wide scaled = centered(x[k]) * factor * (scale != nullptr ? scale[k] : 1);
      out[k] = static_cast<T>(shift != nullptr ? scaled + shift[k] : scaled);
    }
  }

  static HWY_FLATTEN void normalize(const Normalize& how, const std::byte* in, const std::byte* scale_bytes,
                                    const std::byte* shift_bytes, std::byte* result, int64_t rows,
                                    int64_t length) {
    using Limits = std::numeric_limits<T>;
    const auto* scale = reinterpret_cast<const T*>(scale_bytes);
    const auto* shift = reinterpret_cast<const T*>(shift_bytes);
    for_each_group(in, result, rows, length, [&](const T* xs, T* outs, int64_t count) HWY_ATTR {
      std::array<Moments, most_rows> moments;
      for (int64_t row = 0; row < count && how.centered; ++row) {
        const double total = sum(length, [&](auto part) HWY_ATTR { return part.load(xs + row * length); });
        moments[row].estimate = static_cast<T>(total / static_cast<double>(length));
      }
      for (int64_t row = 0; row < count; ++row)
        measure_spread(xs + row * length, length, how.centered, moments[row]);
      for (int64_t row = 0; row < count; ++row) {
        const T* x = xs + row * length;
        T* out = outs + row * length;
        const double spread = moments[row].variance + how.epsilon;
        if (!std::isfinite(spread) || spread < Limits::min() / Limits::epsilon()) {
          normalize_widely(how, x, scale, shift, out, length);
          continue;
        }
        const Vector estimate = hn::Set(Tag(), moments[row].estimate);
        const Vector missed = hn::Set(Tag(), moments[row].missed);
        const Vector factor = all(1 / std::sqrt(spread));
        for_each_part(0, length, [&](auto part) HWY_ATTR {
          Vector y = (part.load(x) - estimate - missed) * factor;
          if (scale != nullptr) y *= part.load(scale);
          if (shift != nullptr) y += part.load(shift);
          part.store(y, out);
        });
      }
    });
  }
};

SoftmaxLoop find_softmax_loop(DType dtype) {
  return dtype == DType::float32 ? Rows<float>::softmax : Rows<double>::softmax;
}

NormalizeLoop find_normalize_loop(DType dtype) {
  return dtype == DType::float32 ? Rows<float>::normalize : Rows<double>::normalize;
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_softmax_loop);
HWY_EXPORT(find_normalize_loop);

SoftmaxLoop softmax_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_softmax_loop)(dtype); }
NormalizeLoop normalize_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_normalize_loop)(dtype); }

}  // namespace graphrun::cpu
#endif
