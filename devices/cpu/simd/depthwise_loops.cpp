// Computes a row of a depthwise convolution, or of one with narrow groups. Neighbouring results share each
// weight that is loaded.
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
using sums::lanes;
using sums::Part;
using sums::Tag;

/// A run is the results from `first` on, for all of which the taps [tap, end_tap) fall on the data.
struct Run {
  int64_t first;
  int64_t tap;
  int64_t end_tap;

  /// Returns the offset of the run's first tap in a row of the data.
  int64_t start(const DepthwiseRow& row) const {
    return (first * row.stride - row.pad + tap * row.dilation) * row.channels;
  }
};

/// Convolves groups of a single channel, each of which has one filter.
struct Single {
  static constexpr int64_t most_pixels = 8;

  template <int64_t Pixels, int64_t Vectors>
  static HWY_INLINE void convolve_tile(const DepthwiseRow& row, const Target& target,
                                       const sums::Finisher& finisher, Run run, int64_t channel, Part part) {
    const int64_t step = row.stride * row.channels;
    Floats totals[Vectors][Pixels];
#pragma GCC unroll 16
    for (int64_t k = 0; k < Vectors * Pixels; ++k) totals[k / Pixels][k % Pixels] = hn::Zero(Tag());
    const float* weights = row.weights + channel;
    for (const float* data : row.rows) {
      const float* x = data + run.start(row) + channel;
      for (int64_t k = run.tap; k < run.end_tap; ++k, x += row.dilation * row.channels) {
#pragma GCC unroll 8
        for (int64_t v = 0; v < Vectors; ++v) {
          const Floats weight = hn::Load(Tag(), weights + k * row.weight_stride + v * lanes);
#pragma GCC unroll 8
          for (int64_t p = 0; p < Pixels; ++p)
            totals[v][p] = hn::MulAdd(part.load(x + p * step + v * lanes), weight, totals[v][p]);
        }
      }
      weights += row.taps * row.weight_stride;
    }
#pragma GCC unroll 8
    for (int64_t v = 0; v < Vectors; ++v) {
      finisher.apply(totals[v], run.first, channel + v * lanes, part);
#pragma GCC unroll 8
      for (int64_t p = 0; p < Pixels; ++p)
        part.store(totals[v][p], target.at(run.first + p, channel + v * lanes).data);
    }
  }

  /// Few pixels take several vectors of channels at once, so that their sums need not wait for each other.
  template <int64_t Pixels>
  HWY_NOINLINE void convolve(const DepthwiseRow& given, const Target& given_target, Run run) const {
    constexpr int64_t vectors = Pixels <= 2 ? 4 : Pixels <= 5 ? 2 : 1;
    const DepthwiseRow row = given;
    const Target target = given_target;
    const sums::Finisher finisher(target);
    int64_t done = 0;
    for (; vectors > 1 && done + vectors * lanes <= row.channels; done += vectors * lanes)
      convolve_tile<Pixels, vectors>(row, target, finisher, run, done, Part{});
    sums::for_each_part(row.channels - done,
                        [&](int64_t at, Part part) HWY_ATTR __attribute__((always_inline)) {
                          convolve_tile<Pixels, 1>(row, target, finisher, run, done + at, part);
                        });
  }
};

/// Convolves groups of a single channel by a window of a usual size. Each pixel is loaded once for all the
/// results that it reaches, and the ends of a row take the same code as its middle.
template <int64_t Taps, int64_t Stride>
struct Sliding {
  /// Computes the results from `first` on that are a dilation apart.
  template <int64_t Pixels>
  static HWY_NOINLINE void convolve(const DepthwiseRow& given, const Target& target, int64_t first) {
    constexpr int64_t reach = (Pixels - 1) * Stride + Taps;
    const DepthwiseRow row = given;
    const int64_t start = first * Stride - row.pad;
    // Bit j says whether the tile's pixel j is on the data.
    uint32_t on_data = 0;
    for (int64_t j = 0, at = start; j < reach; ++j, at += row.dilation)
      on_data |= at >= 0 && at < row.width ? 1U << j : 0;
    sums::Finisher finisher(target.at(first, 0));
    finisher.addend_stride *= row.dilation;
    const int64_t step = row.dilation * row.channels;
    const int64_t out_step = row.dilation * target.row_stride;
    float* out = target.at(first, 0).data;
    sums::for_each_part(row.channels,
                        [&](int64_t channel, Part part) HWY_ATTR __attribute__((always_inline)) {
                          Floats totals[Pixels];
#pragma GCC unroll 8
                          for (Floats& total : totals) total = hn::Zero(Tag());
                          const float* weights = row.weights + channel;
                          for (const float* data : row.rows) {
                            Floats weight[Taps];
#pragma GCC unroll 8
                            for (int64_t k = 0; k < Taps; ++k, weights += row.weight_stride)
                              weight[k] = hn::Load(Tag(), weights);
                            int64_t at = start * row.channels + channel;
#pragma GCC unroll 32
                            for (int64_t j = 0; j < reach; ++j, at += step) {
                              if (HWY_UNLIKELY((on_data & (1U << j)) == 0)) continue;
                              const Floats x = part.load(data + at);
#pragma GCC unroll 8
                              for (int64_t p = 0; p < Pixels; ++p) {
                                if (const int64_t k = j - p * Stride; k >= 0 && k < Taps)
                                  totals[p] = hn::MulAdd(x, weight[k], totals[p]);
                              }
                            }
                          }
                          finisher.apply(totals, 0, channel, part);
#pragma GCC unroll 8
                          for (int64_t p = 0; p < Pixels; ++p)
                            part.store(totals[p], out + p * out_step + channel);
                        });
  }

  static constexpr int64_t fewest_pixels = 7;

  /// Each phase of the dilation is a row of its own. Its last tile may overlap the one before it.
  static void convolve_row(const DepthwiseRow& row, const Target& out) {
    for (int64_t phase = 0; phase < row.dilation; ++phase) {
      const int64_t count = ceil_div(row.results - phase, row.dilation);
      const int64_t tiles = ceil_div(count, fewest_pixels + 1);
      for (int64_t tile = 0, done = 0; tile < tiles; ++tile) {
        const bool is_long = count - done > (tiles - tile) * fewest_pixels;
        const int64_t pixels = fewest_pixels + (is_long ? 1 : 0);
        const int64_t first = phase + std::min(done, count - pixels) * row.dilation;
        is_long ? convolve<fewest_pixels + 1>(row, out, first) : convolve<fewest_pixels>(row, out, first);
        done += pixels;
      }
    }
  }
};

/// Returns null unless the row suits a Sliding.
DepthwiseLoop sliding_loop(const DepthwiseRow& row) {
  if (row.channels <= lanes / 2 || row.results / row.dilation < Sliding<3, 1>::fewest_pixels) return nullptr;
  if (row.stride == 1 && row.taps == 3) return Sliding<3, 1>::convolve_row;
  if (row.stride == 1 && row.taps == 5) return Sliding<5, 1>::convolve_row;
  if (row.stride == 1 && row.taps == 7) return Sliding<7, 1>::convolve_row;
  if (row.stride != 2 || row.dilation != 1) return nullptr;
  return row.taps == 3 ? Sliding<3, 2>::convolve_row : row.taps == 5 ? Sliding<5, 2>::convolve_row : nullptr;
}

/// With a stride of 1, a vector can hold several adjoining pixels of a few channels. Computes the results
/// [first, end), none of whose taps may fall on the padding.
void convolve_adjoining(const DepthwiseRow& given, const Target& target, int64_t first, int64_t end) {
  const DepthwiseRow row = given;
  const int64_t pixels = lanes / row.channels;
  const int64_t start = Run{0, 0, 0}.start(row);
  sums::Finisher finisher(target);
  std::array<float, lanes> biases{};
  if (finisher.bias != nullptr) {
    for (int64_t lane = 0; lane < lanes; ++lane) biases[lane] = finisher.bias[lane % row.channels];
    finisher.bias = biases.data();
  }
  const auto convolve = [&]<int64_t Vectors>(int64_t result,
                                             Part part) HWY_ATTR __attribute__((always_inline)) {
    const int64_t step = pixels * row.channels;
    Floats totals[Vectors];
#pragma GCC unroll 8
    for (Floats& total : totals) total = hn::Zero(Tag());
    const float* weights = row.weights;
    for (const float* data : row.rows) {
      const float* x = data + (start + result * row.channels);
      for (int64_t k = 0; k < row.taps; ++k, weights += row.weight_stride, x += row.dilation * row.channels) {
#pragma GCC unroll 8
        for (int64_t v = 0; v < Vectors; ++v)
          totals[v] = hn::MulAdd(part.load(x + v * step), hn::Load(Tag(), weights), totals[v]);
      }
    }
#pragma GCC unroll 8
    for (int64_t v = 0; v < Vectors; ++v) {
      Floats total[] = {totals[v]};
      finisher.apply(total, result + v * pixels, 0, part);
      part.store(total[0], target.at(result + v * pixels, 0).data);
    }
  };
  // A whole vector may reach into the next pixel, whose own vector is stored later.
  constexpr int64_t vectors = 8;
  int64_t result = first;
  for (; result + vectors * pixels < end; result += vectors * pixels)
    convolve.operator()<vectors>(result, Part{});
  for (; result + pixels < end; result += pixels) convolve.operator()<1>(result, Part{});
  convolve.operator()<1>(result, Part{(end - result) * row.channels});
}

/// Convolves channels whose groups fit in a vector. Each turn is a depthwise convolution, in which lane c
/// sums what channel c gives to filter c ^ turn. So lanes are exchanged once per turn, not once per tap.
struct Grouped {
  static constexpr int64_t turns = lanes == 16 ? 4 : 2;  ///< So many turns are computed at once.
  static constexpr int64_t most_pixels = lanes == 16 ? 5 : 4;

  int64_t first_channel;
  int64_t channels;

  template <int64_t Pixels>
  static HWY_INLINE void add_turns(const DepthwiseRow& row, Run run, int64_t channel, Part part, int64_t turn,
                                   Floats (&totals)[Pixels]) {
    Floats partial[turns][Pixels];
#pragma GCC unroll 32
    for (int64_t k = 0; k < turns * Pixels; ++k) partial[k / Pixels][k % Pixels] = hn::Zero(Tag());
    const int64_t step = row.stride * row.channels;
    const float* weights = row.weights + row.weight_offset(channel, turn);
    for (const float* data : row.rows) {
      const float* x = data + run.start(row) + channel;
      for (int64_t k = run.tap; k < run.end_tap; ++k, x += row.dilation * row.channels) {
        Floats weight[turns];
#pragma GCC unroll 4
        for (int64_t t = 0; t < turns; ++t)
          weight[t] = hn::Load(Tag(), weights + k * row.weight_stride + t * DepthwiseRow::block);
#pragma GCC unroll 8
        for (int64_t p = 0; p < Pixels; ++p) {
          const Floats value = part.load(x + p * step);
#pragma GCC unroll 4
          for (int64_t t = 0; t < turns; ++t) partial[t][p] = hn::MulAdd(value, weight[t], partial[t][p]);
        }
      }
      weights += row.taps * row.weight_stride;
    }
    const hn::RebindToSigned<Tag> integers;
#pragma GCC unroll 4
    for (int64_t t = 0; t < turns; ++t) {
      const auto partners = hn::IndicesFromVec(
          Tag(), hn::Xor(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(turn + t))));
#pragma GCC unroll 8
      for (int64_t p = 0; p < Pixels; ++p) totals[p] += hn::TableLookupLanes(partial[t][p], partners);
    }
  }

  template <int64_t Pixels>
  HWY_NOINLINE void convolve(const DepthwiseRow& given, const Target& target, Run run) const {
    const DepthwiseRow row = given;
    const sums::Finisher finisher(target);
    float* out = target.data + run.first * target.row_stride;
    sums::for_each_part(channels, [&](int64_t offset, Part part) HWY_ATTR __attribute__((always_inline)) {
      const int64_t channel = first_channel + offset;
      Floats totals[Pixels];
#pragma GCC unroll 8
      for (Floats& total : totals) total = hn::Zero(Tag());
      for (int64_t turn = 0; turn < row.group; turn += turns)
        add_turns(row, run, channel, part, turn, totals);
      finisher.apply(totals, run.first, channel, part);
#pragma GCC unroll 8
      for (int64_t p = 0; p < Pixels; ++p) part.store(totals[p], out + p * target.row_stride + channel);
    });
  }
};

template <typename Filters, int64_t Pixels = Filters::most_pixels>
void convolve_inside(Filters filters, const DepthwiseRow& row, const Target& out, int64_t first,
                     int64_t pixels) {
  if constexpr (Pixels > 1) {
    if (pixels < Pixels) return convolve_inside<Filters, Pixels - 1>(filters, row, out, first, pixels);
  }
  filters.template convolve<Pixels>(row, out, {first, 0, row.taps});
}

template <typename Filters>
void convolve_edge(Filters filters, const DepthwiseRow& row, const Target& out, int64_t result) {
  const auto taps_before = [&](int64_t bound) {
    return std::min(row.taps,
                    ceil_div(std::max<int64_t>(bound + row.pad - result * row.stride, 0), row.dilation));
  };
  filters.template convolve<1>(row, out, {result, taps_before(0), taps_before(row.width)});
}

template <typename Filters>
void convolve_results(Filters filters, const DepthwiseRow& row, const Target& out) {
  const int64_t inside = std::min(row.results, ceil_div(row.pad, row.stride));
  const int64_t starts = std::max<int64_t>(row.width + row.pad - (row.taps - 1) * row.dilation, 0);
  const int64_t end_inside = std::clamp(ceil_div(starts, row.stride), inside, row.results);
  int64_t result = 0;
  for (; result < inside; ++result) convolve_edge(filters, row, out, result);
  if (row.group == 1 && row.stride == 1 && row.channels <= lanes / 2 && out.row_stride == row.channels &&
      end_inside - inside >= lanes) {
    convolve_adjoining(row, out, inside, end_inside);
    result = end_inside;
  }
  for (int64_t left = ceil_div(end_inside - result, Filters::most_pixels); left > 0; --left) {
    const int64_t pixels = ceil_div(end_inside - result, left);
    convolve_inside(filters, row, out, result, pixels);
    result += pixels;
  }
  for (; result < row.results; ++result) convolve_edge(filters, row, out, result);
}

void convolve_row(const DepthwiseRow& row, const Target& out) {
  if (row.group == 1) {
    const DepthwiseLoop sliding = sliding_loop(row);
    sliding != nullptr ? sliding(row, out) : convolve_results(Single{}, row, out);
  } else {
    // With this many channels, the weights of a 3x3 window stay in the first-level cache along the row.
    const int64_t at_once = 512 / row.group;
    for (int64_t first = 0; first < row.channels; first += at_once)
      convolve_results(Grouped{first, std::min(at_once, row.channels - first)}, row, out);
  }
  finish_rest(out, row.results, row.channels);
}

DepthwiseLoop find_depthwise_loop(int64_t group) {
  return group == 1 || (group % Grouped::turns == 0 && lanes % group == 0) ? convolve_row : nullptr;
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_depthwise_loop);

DepthwiseLoop depthwise_loop(int64_t group) { return HWY_DYNAMIC_DISPATCH(find_depthwise_loop)(group); }

}  // namespace graphrun::cpu
#endif
