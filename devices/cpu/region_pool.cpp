// An item of a RegionPool is one row of a region's bins.
#include "core/ir/scalar_math.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/pool_loops.h"

namespace graphrun::cpu {
namespace {

/// This is a BinLoop for one channel of a row-major image.
template <typename T>
T pool_plane(Combiner combiner, const T* x, int64_t width, const BinTaps<T>& down, const BinTaps<T>& across,
             T total) {
  for (const RegionTap<T>& row : down.taps) {
    for (const RegionTap<T>& column : across.taps)
      total = scalar::combine(combiner, total,
                              row.weight * column.weight * x[(row.pixel * width) + column.pixel]);
  }
  return total;
}

Combiner combiner_of(const RegionPool& pool) {
  return pool.kind == RegionPool::Kind::average ? Combiner::sum : Combiner::max;
}

template <typename T>
KernelPointer compile_regions(const RegionPool& pool, const KernelRequest& request, BinLoop<T> loop) {
  constexpr int64_t usual_taps = 16;
  const Shape& data = request.inputs[0].shape;
  const int64_t images = data[0];
  const int64_t channels = data[1];
  const int64_t height = data[2];
  const int64_t width = data[3];
  const bool in_planes = channels > 1 && height * width > 1 && request.inputs[0].strides[1] != 1;
  const Work work(request, request.outputs[0].shape[0] * pool.rows,
                  pool.columns * usual_taps * (channels + 32),
                  (most_taps(pool, height) + most_taps(pool, width)) * int64_t{sizeof(RegionTap<T>)});
  return make_kernel("region pool", work, [=](std::byte* const* buffers, int64_t item, std::byte* scratch) {
    const int64_t number = item / pool.rows;
    const T* region = as<T>(buffers[1]) + (4 * number);
    const int64_t image = scalar::checked_index(as<int64_t>(buffers[2])[number], images);
    auto* room = as<RegionTap<T>>(scratch);
    const BinTaps<T> down = taps_of_bin(pool, region[0], region[2], item % pool.rows, height, room);
    for (int64_t column = 0; column < pool.columns; ++column) {
      const BinTaps<T> across =
          taps_of_bin(pool, region[1], region[3], column, width, room + down.taps.size());
      const T* x = as<T>(buffers[0]) + (image * height * width * channels);
      T* out = as<T>(buffers[3]) + (((item * pool.columns) + column) * channels);
      const T start = start_of_bin(pool, down, across);
      if (!in_planes) loop(x, width, channels, down.taps, across.taps, start, out);
      for (int64_t channel = 0; in_planes && channel < channels; ++channel)
        out[channel] =
            pool_plane(combiner_of(pool), x + (channel * height * width), width, down, across, start);
    }
  });
}

}  // namespace

KernelPointer compile_primitive(const RegionPool& pool, const KernelRequest& request) {
  const BinLoops loops = bin_loops(combiner_of(pool));
  return request.inputs[0].dtype == DType::float32 ? compile_regions(pool, request, loops.of_float)
                                                   : compile_regions(pool, request, loops.of_double);
}

}  // namespace graphrun::cpu
