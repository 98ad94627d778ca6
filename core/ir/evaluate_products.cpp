// The evaluator's rules for matrices, and for the primitives that slide a window.
#include <algorithm>
#include <cmath>

#include "core/ir/evaluate_rules.h"
#include "core/ir/region_taps.h"
#include "core/ir/scalar_math.h"

namespace graphrun::evaluator {
namespace {

/// What a window covers at one of its places. Positions are row-major over the spatial axes.
struct Cover {
  struct Tap {
    int64_t in_window;
    int64_t in_data;
  };
  std::vector<Tap> taps;  ///< Only the taps that fall on the data are listed.
  int64_t taps_with_pads = 0;
};

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

Cover cover_at(const Shape& place, const Window& window, const Shape& size, const Shape& data) {
  Cover cover;
  Shape tap(size.size());
  int64_t in_window = 0;
  do {
    bool on_data = true;
    bool on_pads = true;
    int64_t in_data = 0;
    for (size_t k = 0; k < size.size(); ++k) {
      const int64_t at = place[k] * window.strides[k] + tap[k] * window.dilations[k] - window.pads_before[k];
      on_data = on_data && at >= 0 && at < data[k];
      on_pads = on_pads && at < data[k] + window.pads_after[k];
      if (on_data) in_data = in_data * data[k] + at;
    }
    if (on_data) cover.taps.push_back({in_window, in_data});
    if (on_pads) ++cover.taps_with_pads;
    ++in_window;
  } while (next_position(tap, size));
  return cover;
}

/// Returns the tensor of `shape` whose elements are element(cover, image, channel).
template <typename Element>
Tensor slide(const Window& window, const Shape& size, const Tensor& x, const Shape& shape,
             const Element& element) {
  const Shape places = spatial(shape);
  const int64_t area = element_count(places);
  std::vector<decltype(element(Cover{}, 0, 0))> out(element_count(shape));
  Shape place(places.size());
  for (int64_t position = 0; position < area; ++position, next_position(place, places)) {
    const Cover cover = cover_at(place, window, size, spatial(x.shape()));
    for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
      out[plane * area + position] = element(cover, plane / shape[1], plane % shape[1]);
    }
  }
  return Tensor::of(shape, out).cast(x.dtype());
}

}  // namespace

Tensor compute(const MatMul& product, Inputs in, const Shape& shape) {
  if (product.blocks)
    return compute(MatMul{},
                   std::array{in[0], dequantized(*product.blocks, in.subspan(1), in[0].shape().back())},
                   shape);
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t depth = in[0].shape().back();
  const int64_t b_stride = in[1].rank() == 2 ? 0 : depth * n;
  return with_widest(in[0].dtype(), [&]<typename T>() {
    const std::vector<T> a = elements<T>(in[0]);
    const std::vector<T> b = elements<T>(in[1]);
    std::vector<T> out(element_count(shape));
    for (int64_t row = 0; row < std::ssize(out) / n; ++row) {
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = a[row * depth + k];
        const T* b_row = &b[row / m * b_stride + k * n];
        for (int64_t j = 0; j < n; ++j)
          out[row * n + j] = scalar::multiply_add(factor, b_row[j], out[row * n + j]);
      }
    }
    return Tensor::of(shape, out).cast(in[0].dtype());
  });
}

Tensor compute(const Determinant& /*determinant*/, Inputs in, const Shape& shape) {
  const int64_t n = in[0].shape().back();
  std::vector<double> x = elements<double>(in[0]);
  std::vector<double> results(element_count(shape), 1);
  for (int64_t matrix = 0; matrix < std::ssize(results); ++matrix) {
    const auto row = [&](int64_t i) { return x.data() + (((matrix * n) + i) * n); };
    for (int64_t k = 0; k < n; ++k) {
      int64_t chosen = k;
      for (int64_t i = k + 1; i < n; ++i)
        chosen = std::abs(row(i)[k]) > std::abs(row(chosen)[k]) ? i : chosen;
      if (chosen != k) std::swap_ranges(row(k), row(k + 1), row(chosen));
      const double pivot = row(k)[k];
      results[matrix] *= chosen == k ? pivot : -pivot;
      for (int64_t i = k + 1; i < n; ++i) {
        const double multiple = row(i)[k] / (pivot == 0 ? 1 : pivot);
        for (int64_t j = k + 1; j < n; ++j) row(i)[j] -= multiple * row(k)[j];
      }
    }
  }
  return Tensor::of(shape, results).cast(in[0].dtype());
}

Tensor compute(const Conv& conv, Inputs in, const Shape& shape) {
  const Shape size = spatial(in[1].shape());
  const int64_t taps = element_count(size);
  const int64_t area = element_count(spatial(in[0].shape()));
  const int64_t depth = in[1].shape()[1];
  const int64_t filters_per_group = shape[1] / conv.groups;
  return with_widest(in[0].dtype(), [&]<typename T>() {
    const std::vector<T> x = elements<T>(in[0]);
    const std::vector<T> w = elements<T>(in[1]);
    return slide(conv.window, size, in[0], shape, [&](const Cover& cover, int64_t image, int64_t filter) {
      const int64_t first_plane = (image * conv.groups + filter / filters_per_group) * depth;
      T sum = 0;
      for (int64_t c = 0; c < depth; ++c) {
        for (const auto [in_window, in_data] : cover.taps) {
          sum = scalar::multiply_add(x[(first_plane + c) * area + in_data],
                                     w[(filter * depth + c) * taps + in_window], sum);
        }
      }
      return sum;
    });
  });
}

Tensor compute(const Pool& pool, Inputs in, const Shape& shape) {
  const int64_t area = element_count(spatial(in[0].shape()));
  const Combiner combiner = pool.kind == Pool::Kind::max ? Combiner::max : Combiner::sum;
  const Tensor identity = compute(Reduce{combiner, 0, 1}, std::array{Tensor(in[0].dtype(), {0})}, {1});
  return with_widest(in[0].dtype(), [&]<typename T>() {
    const std::vector<T> x = elements<T>(in[0]);
    const T start = elements<T>(identity)[0];
    return slide(
        pool.window, pool.size, in[0], shape, [&](const Cover& cover, int64_t image, int64_t channel) {
          T total = start;
          for (const Cover::Tap& tap : cover.taps) {
            total = scalar::combine(combiner, total, x[(image * shape[1] + channel) * area + tap.in_data]);
          }
          if (pool.kind == Pool::Kind::max) return total;
          return total / static_cast<T>(pool.kind == Pool::Kind::average ? std::ssize(cover.taps)
                                                                         : cover.taps_with_pads);
        });
  });
}

Tensor compute(const RegionPool& pool, Inputs in, const Shape& shape) {
  const Shape& data = in[0].shape();
  const Combiner combiner = pool.kind == RegionPool::Kind::average ? Combiner::sum : Combiner::max;
  const std::vector<double> x = elements<double>(in[0]);
  std::vector<double> results;
  // The coordinates are rounded as the data's type rounds them, since they choose the pixels.
  const auto pool_all = [&]<typename T>(std::span<const T> regions) {
    std::vector<RegionTap<T>> rows(most_taps(pool, data[2]));
    std::vector<RegionTap<T>> columns(most_taps(pool, data[3]));
    Shape at(4);
    do {
      const T* region = &regions[4 * at[0]];
      const int64_t image = scalar::checked_index(in[2].values<int64_t>()[at[0]], data[0]);
      const double* plane = x.data() + (((image * data[1]) + at[1]) * data[2] * data[3]);
      const BinTaps<T> down = taps_of_bin(pool, region[0], region[2], at[2], data[2], rows.data());
      const BinTaps<T> across = taps_of_bin(pool, region[1], region[3], at[3], data[3], columns.data());
      double& total = results.emplace_back(start_of_bin(pool, down, across));
      for (const RegionTap<T>& row : down.taps) {
        for (const RegionTap<T>& column : across.taps) {
          const double weight = row.weight * column.weight;
          total = scalar::combine(combiner, total, weight * plane[(row.pixel * data[3]) + column.pixel]);
        }
      }
    } while (next_position(at, shape));
  };
  in[1].dtype() == DType::float32 ? pool_all(in[1].values<float>()) : pool_all(in[1].values<double>());
  return Tensor::of(shape, results).cast(in[0].dtype());
}

}  // namespace graphrun::evaluator
