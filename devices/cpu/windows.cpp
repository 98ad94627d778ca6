// These kernels do pooling, and convolutions that have no faster kernel. An item is one window position.
#include <algorithm>

#include "core/ir/scalar_math.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {
namespace {

/// Lists the taps of a window that fall on the data. Its places are numbered across the whole batch.
class Taps {
 public:
  struct Counts {
    int64_t on_data = 1;
    int64_t with_pads = 1;
  };

  /// `weight_strides` has an entry for each spatial axis.
  Taps(const Window& window, const Shape& size, std::span<const int64_t> weight_strides,
       const KernelRequest& request)
      : image_stride_(request.inputs[0].strides[0]) {
    const Operand& x = request.inputs[0];
    for (size_t k = size.size(); k-- > 0;) {
      Axis& axis = axes_.emplace_back(
          Axis{.data_step = window.dilations[k] * x.strides[k + 2], .weight_step = weight_strides[k]});
      for (int64_t place = 0; place < request.outputs[0].shape[k + 2]; ++place) {
        const int64_t start = place * window.strides[k] - window.pads_before[k];
        const auto taps_before = [&](int64_t bound) {
          return std::min(size[k], ceil_div(std::max<int64_t>(bound - start, 0), window.dilations[k]));
        };
        const int64_t skipped = taps_before(0);
        axis.stretches.push_back(
            {{taps_before(x.shape[k + 2]) - skipped, taps_before(x.shape[k + 2] + window.pads_after[k])},
             (start + skipped * window.dilations[k]) * x.strides[k + 2],
             skipped * weight_strides[k]});
      }
      most_ *= std::clamp<int64_t>(x.shape[k + 2], 1, size[k]);
    }
  }

  /// Returns the most taps that fall on the data at any place.
  int64_t most() const { return most_; }

  /// Writes each tap's offset in the data to `data`, and its offset in the weights to `weights`, if not null.
  Counts list(int64_t place, int64_t* data, int64_t* weights) const {
    Counts counts;
    data[0] = 0;
    if (weights != nullptr) weights[0] = 0;
    for (const Axis& axis : axes_) {
      const Stretch& stretch = axis.stretches[place % std::ssize(axis.stretches)];
      place /= std::ssize(axis.stretches);
      extend(data, counts.on_data, stretch.counts.on_data, stretch.data_start, axis.data_step);
      if (weights != nullptr)
        extend(weights, counts.on_data, stretch.counts.on_data, stretch.weight_start, axis.weight_step);
      counts.on_data *= stretch.counts.on_data;
      counts.with_pads *= stretch.counts.with_pads;
    }
    extend(data, counts.on_data, 1, place * image_stride_, 0);
    return counts;
  }

 private:
  /// Describes what the window covers of one axis, at one place.
  struct Stretch {
    Counts counts;
    int64_t data_start;
    int64_t weight_start;
  };

  struct Axis {
    std::vector<Stretch> stretches;
    int64_t data_step;
    int64_t weight_step;
  };

  /// Repeats `count` offsets `times` over, moved by `start` and by one more `step` each time.
  static void extend(int64_t* offsets, int64_t count, int64_t times, int64_t start, int64_t step) {
    for (int64_t time = times; time-- > 0;) {
      for (int64_t k = 0; k < count; ++k) offsets[time * count + k] = offsets[k] + start + time * step;
    }
  }

  std::vector<Axis> axes_;  ///< The innermost axis comes first.
  int64_t image_stride_;
  int64_t most_ = 1;
};

/// T is a floating-point type, or an unsigned integer so that overflow wraps.
template <typename T>
KernelPointer compile_sums(const Conv& conv, const KernelRequest& request) {
  const Operand& w = request.inputs[1];
  const Taps taps(conv.window, Shape(w.shape.begin() + 2, w.shape.end()), std::span(w.strides).subspan(2),
                  request);
  const int64_t filters = w.shape[0];
  const int64_t depth = w.shape[1];
  const int64_t filter_stride = w.strides[0];
  const int64_t depth_stride = w.strides[1];
  const int64_t group_size = filters / conv.groups;
  const size_t result = request.inputs.size();
  const Work work(request, request.outputs[0].count() / filters, 16 * w.count(),
                  2 * taps.most() * int64_t{sizeof(int64_t)});
  return make_kernel("plain convolution", work,
                     [=](std::byte* const* buffers, int64_t place, std::byte* scratch) {
                       auto* in_data = as<int64_t>(scratch);
                       int64_t* in_weights = in_data + taps.most();
                       const int64_t count = taps.list(place, in_data, in_weights).on_data;
                       for (int64_t filter = 0; filter < filters; ++filter) {
                         T sum = 0;
                         for (int64_t tap = 0; tap < count; ++tap) {
                           const T* x = as<T>(buffers[0]) + in_data[tap] + filter / group_size * depth;
                           const T* weights = as<T>(buffers[1]) + in_weights[tap] + filter * filter_stride;
                           for (int64_t c = 0; c < depth; ++c)
                             sum = scalar::multiply_add(x[c], weights[c * depth_stride], sum);
                         }
                         as<T>(buffers[result])[place * filters + filter] = sum;
                       }
                     });
}

}  // namespace

KernelPointer compile_plain(const Conv& conv, const KernelRequest& request) {
  const DType dtype = request.inputs[0].dtype;
  if (dtype == DType::float32) return compile_sums<float>(conv, request);
  if (dtype == DType::float64) return compile_sums<double>(conv, request);
  return with_bits(dtype, [&]<typename T>() { return compile_sums<T>(conv, request); });
}

KernelPointer compile_primitive(const Pool& pool, const KernelRequest& request) {
  const Operand& result = request.outputs[0];
  const int64_t channels = result.shape[1];
  const int64_t place_bytes = channels * size_of(result.dtype);
  const bool counts_pads = pool.kind == Pool::Kind::average_with_pads;
  const Taps taps(pool.window, pool.size, Strides(pool.size.size()), request);
  const PoolLoop loop = pool_loop(pool.kind == Pool::Kind::max ? Combiner::max : Combiner::sum, result.dtype);
  const Work work(request, result.count() / channels, taps.most() * (channels + 16),
                  taps.most() * int64_t{sizeof(int64_t)});
  return make_kernel("pool", work, [=](std::byte* const* buffers, int64_t place, std::byte* scratch) {
    const Taps::Counts counts = taps.list(place, as<int64_t>(scratch), nullptr);
    loop(buffers[0], std::span(as<int64_t>(scratch), counts.on_data), buffers[1] + place * place_bytes,
         channels, counts_pads ? counts.with_pads : counts.on_data);
  });
}

}  // namespace graphrun::cpu
