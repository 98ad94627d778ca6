// In a RegionPool, a thread takes one channel of one bin. The samples are those of core/ir/region_taps.h.
#include "core/ir/region_taps.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

constexpr std::string_view pool_bin = R"(
    const Index channel = item % $channels, region = item / $channels / $bins1 / $bins0;
    const Index bin0 = item / $channels / $bins1 % $bins0, bin1 = item / $channels % $bins1;
    const Index plane = Index(checked_index(in2[region], $images, $check)) * $image_stride + $in_plane;
    $bounds
    $T total = $start;
    bool is_empty = true;
    $loops
      is_empty = false;
      $accumulate
    }
    }
    out0[$destination] = is_empty ? $T(0) : total;)";

constexpr std::string_view bin_bounds = R"(
    const $T low$k = in1[region * 4 + $k], length$k = in1[region * 4 + 2 + $k];)";

constexpr std::string_view pixel_loop = R"(
    const $T from$k = floor$f($T(bin$k) * length$k) + low$k, to$k = ceil$f($T(bin$k + 1) * length$k) + low$k;
    const Index end$k = to$k > 0 ? (to$k < $T($size) ? Index(to$k) : $size) : 0;
    for (Index at$k = from$k > 0 ? (from$k < $T($size) ? Index(from$k) : $size) : 0; at$k < end$k; ++at$k) {
      const Index offset$k = at$k * $stride;)";

// A step is one of a sample's two taps.
constexpr std::string_view sample_loop = R"(
    const $T count$k = $samples > 0 ? $T($samples) : ceil$f(length$k), start$k = low$k + $T(bin$k) * length$k;
    const $T before$k = $samples > 0 ? $T(0) : ceil$f((-1 - start$k) * count$k / length$k - $T(1.5));
    const $T first$k = before$k > 0 ? least(before$k, count$k - 1) : $T(0);
    for (Index step$k = 0; step$k < 2 * $most && count$k > 0 && first$k + $T(step$k / 2) < count$k; ++step$k) {
      const $T at$k = start$k + (first$k + $T(step$k / 2) + $T(0.5)) * length$k / count$k;
      const bool near$k = at$k >= -1 && at$k <= $T($size) && $size > 0;
      const $T inside$k = near$k && at$k > 0 ? least(at$k, $T($size) - 1) : $T(0);
      const Index pixel$k = least<Index>(Index(inside$k), $size - 1);
      const $T weight$k = step$k % 2 == 0 ? 1 - (inside$k - $T(pixel$k)) : inside$k - $T(pixel$k);
      const Index offset$k = least<Index>(pixel$k + step$k % 2, $size - 1) * $stride;)";

constexpr std::string_view take_pixel = "total = combine(total, in0[plane + offset0 + offset1]);";
constexpr std::string_view take_sample =
    "total = combine(total, near0 && near1 ? $weight * in0[plane + offset0 + offset1] : $T(0));";

}  // namespace

std::string write(const RegionPool& pool, Module& module) {
  const Buffer& x = module.inputs()[0];
  const Buffer& result = module.outputs()[0];
  const bool averages = pool.kind == RegionPool::Kind::average;
  const bool samples = pool.kind != RegionPool::Kind::largest_pixel;
  const Combiner combiner = averages ? Combiner::sum : Combiner::max;
  const auto for_both_axes = [&](std::string_view pattern) {
    std::string text;
    for (const int axis : {0, 1}) {
      text += fill(pattern, {{"k", axis},
                             {"T", type_name(x.dtype)},
                             {"f", x.dtype == DType::float32 ? "f" : ""},
                             {"size", x.shape[axis + 2]},
                             {"stride", x.strides[axis + 2]},
                             {"samples", pool.samples},
                             {"most", most_samples(pool, x.shape[axis + 2])}});
    }
    return text;
  };
  const std::string bin = plus(times("bin0", result.strides[2]), times("bin1", result.strides[3]));
  const std::string plane = plus(times("region", result.strides[0]), times("channel", result.strides[1]));
  const Bindings names = {
      {"T", type_name(x.dtype)},
      {"channels", x.shape[1]},
      {"bins0", pool.rows},
      {"bins1", pool.columns},
      {"images", sized(x.shape[0])},
      {"check", module.add_check({{}, Function::wrap_index})},
      {"image_stride", x.strides[0]},
      {"in_plane", times("channel", x.strides[1])},
      {"bounds", for_both_axes(bin_bounds)},
      {"start", identity(combiner, x.dtype)},
      {"loops", for_both_axes(samples ? sample_loop : pixel_loop)},
      {"accumulate", x.count() == 0 ? "total = 0;"
                     : samples      ? take_sample
                                    : take_pixel},
      {"weight", averages ? "weight0 / count0 * (weight1 / count1)" : "weight0 * weight1"},
      {"destination", plus(plane, bin)}};
  module.define(combiner_definition("combine", combiner, x.dtype));
  module.add_flat_kernel("region_pool", result.count(), expand(pool_bin, names));
  return "region pool";
}

}  // namespace graphrun::cuda
