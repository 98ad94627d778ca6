// Pooling, and the products and convolutions that no library takes.
#include <algorithm>

#include "core/base/checked.h"
#include "devices/cuda/codegen/formula.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

template <typename Sizes>
Sizes spatial(const Sizes& sizes) {
  return {sizes.begin() + 2, sizes.end()};
}

/// A window over the first input. `place` is row-major over the result's spatial axes.
class Slider {
 public:
  Slider(const Window& window, Shape size, const Buffer& data, Shape places)
      : window_(window), size_(std::move(size)), data_(data), places_(std::move(places)) {}

  int rank() const { return static_cast<int>(size_.size()); }

  /// For patterns about one axis: $start is where the window starts, and $tap is the coordinate of `tap`.
  Bindings names(int axis) const {
    const auto coordinate_in = [&](const Shape& shape, std::string_view index) {
      return coordinate(index, element_count(std::span(shape).subspan(axis + 1)), shape[axis],
                        element_count(shape));
    };
    return {{"k", axis},
            {"size", size_[axis]},
            {"dilation", window_.dilations[axis]},
            {"length", data_.shape[axis + 2]},
            {"padded", data_.shape[axis + 2] + window_.pads_after[axis]},
            {"tap", coordinate_in(size_, "tap")},
            {"start", plus(times(coordinate_in(places_, "place"), window_.strides[axis]),
                           std::to_string(-window_.pads_before[axis]))}};
  }

  std::string for_each_axis(std::string_view pattern) const {
    std::string text;
    for (int axis = 0; axis < rank(); ++axis) text += fill(pattern, names(axis));
    return text;
  }

  /// Of the data at `image`, `channel`, and at0, at1, ...
  std::string offset() const {
    std::string text = plus(times("image", data_.strides[0]), times("channel", data_.strides[1]));
    for (int axis = 0; axis < rank(); ++axis)
      text = plus(text, times(numbered("at", axis), data_.strides[axis + 2]));
    return text;
  }

  /// Runs `body` if `tap`, which is row-major over the window, falls on the data.
  std::string at_tap(std::string_view body) const {
    return fill("$coordinates if (true$inside) {\n$body\n}\n",
                {{"coordinates", for_each_axis("const Index at$k = $start + $tap * $dilation;\n")},
                 {"inside", for_each_axis(" && at$k >= 0 && at$k < $length")},
                 {"body", body}});
  }

 private:
  const Window& window_;
  Shape size_;
  const Buffer& data_;
  Shape places_;
};

/// What the kernels of a product share. Its sums have the type Sum.
class Product {
 public:
  Product(const Fused& fused, Module& module)
      : module_(module),
        formula_(module, fused),
        factors_(module.inputs()[0].dtype),
        sum_(arithmetic_type(factors_)) {
    module.define(fill(R"(using Sum = $T;

                          __device__ __forceinline__ Sum multiply_add(Sum a, Sum b, Sum c) { return $result; })",
                       {{"T", type_name(sum_)},
                        {"result", sum_ == DType::float32 ? "fmaf(a, b, c)"
                                   : is_float(sum_)       ? "fma(a, b, c)"
                                                          : "a * b + c"}}));
  }

  /// An element of a factor, as a Sum.
  std::string factor(int input, std::string_view offset) const {
    return converted(fill("in$input[$offset]", {{"input", input}, {"offset", offset}}), factors_, sum_);
  }

  /// The cluster's steps, for the sum at a row-major position.
  std::string finish(std::string_view sum, std::string_view position) const {
    const Nest& nest = formula_.nest();
    return fill("const auto head = $head;\nconst Index position = $position;\n$coordinates$steps",
                {{"head", converted(sum, sum_, is_half(factors_) ? sum_ : factors_)},
                 {"position", position},
                 {"coordinates", nest.coordinates(nest.all_axes(), "position")},
                 {"steps", formula_.text(1)}});
  }

  /// One of the two matrices: `load` sets `value` from `batch`, `k`, and `row` or `column`.
  struct Side {
    int64_t count;
    bool deep;  ///< Its elements are neighbours along k.
    std::string load;
  };

  /// A block makes a square of the result, and each of its threads 4 by 4 elements of that.
  void add_tiled_kernel(int64_t batches, int64_t depth, const Side& left, const Side& right,
                        std::string_view position) {
    constexpr int side = 64;
    const int64_t slab = 64 / size_of(sum_);  // With the finished square, this stays under 48 KiB.
    const auto stage = [&](const Side& matrix, std::string_view name) {
      return fill(R"({
                       const int i = $i, j = $j;
                       const Index $name = first_$name + i, k = first_k + j;
                       Sum value = 0;
                       if ($name < $count && k < $depth) {
                         $load
                       }
                       by_$name[j][i] = value;
                     })",
                  {{"name", name},
                   {"count", matrix.count},
                   {"depth", depth},
                   {"load", matrix.load},
                   {"i", matrix.deep ? numbered("slot / ", slab) : numbered("slot % ", side)},
                   {"j", matrix.deep ? numbered("slot % ", slab) : numbered("slot / ", side)}});
    };
    const int64_t across = ceil_div(right.count, side);
    const int64_t down = ceil_div(left.count, side);
    module_.add_kernel("tiled_product", {batches * down * across},
                       fill(tiled_product, {{"side", side},
                                            {"slab", slab},
                                            {"threads", block_threads},
                                            {"across", across},
                                            {"down", down},
                                            {"depth", depth},
                                            {"rows", left.count},
                                            {"columns", right.count},
                                            {"stage_left", stage(left, "row")},
                                            {"stage_right", stage(right, "column")},
                                            {"finish", finish("square[slot]", position)}}));
  }

 private:
  // The sums go through shared memory at the end, so that the steps are compiled once and their stores are
  // coalesced.
  static constexpr std::string_view tiled_product = R"(
      alignas(16) __shared__ Sum by_row[$slab][$side + 4];
      alignas(16) __shared__ Sum by_column[$slab][$side + 4];
      __shared__ Sum square[$side * $side];
      const Index block = blockIdx.x, batch = block / $across / $down;
      const Index first_row = block / $across % $down * $side, first_column = block % $across * $side;
      const int thread = threadIdx.x, x = thread % 16 * 4, y = thread / 16 * 4;
      const bool idle = first_row + y >= $rows || first_column + x >= $columns;
      Sum sums[16] = {};
      #pragma unroll 1
      for (Index first_k = 0; first_k < $depth; first_k += $slab) {
        #pragma unroll
        for (int turn = 0; turn < $side * $slab / $threads; ++turn) {
          const int slot = turn * $threads + thread;
          $stage_left
          $stage_right
        }
        __syncthreads();
        #pragma unroll 4
        for (int j = 0; j < (idle ? 0 : $slab); ++j) {
          #pragma unroll
          for (int n = 0; n < 16; ++n) sums[n] = multiply_add(by_row[j][y + n / 4], by_column[j][x + n % 4], sums[n]);
        }
        __syncthreads();
      }
      #pragma unroll
      for (int n = 0; n < 16; ++n) square[(y + n / 4) * $side + x + n % 4] = sums[n];
      __syncthreads();
      #pragma unroll 1
      for (int slot = thread; slot < $side * $side; slot += $threads) {
        const Index row = first_row + slot / $side, column = first_column + slot % $side;
        if (row < $rows && column < $columns) {
          $finish
        }
      })";

  Module& module_;
  Formula formula_;
  DType factors_;
  DType sum_;
};

std::string write_matmul(Product& product, const Shape& result, Module& module) {
  const size_t leading = result.size() - 2;
  const int64_t rows = result[leading];
  const int64_t columns = result.back();
  const int64_t depth = module.inputs()[0].shape.back();
  const auto side = [&](int input, int64_t count, std::string_view name) {
    const Buffer& matrix = module.inputs()[input];
    const size_t batch_axes = matrix.shape.size() - 2;
    const int64_t along = matrix.strides[batch_axes + input];
    const int64_t deep = matrix.strides[batch_axes + 1 - input];
    const Walk batches(std::span(matrix.shape).first(batch_axes), matrix.strides);
    const std::string offset = plus(batches.offset("batch"), plus(times(name, along), times("k", deep)));
    return Product::Side{count, deep == 1, "value = " + product.factor(input, offset) + ";"};
  };
  product.add_tiled_kernel(
      element_count(std::span(result).first(leading)), depth, side(0, rows, "row"),
      side(1, columns, "column"),
      fill("(batch * $rows + row) * $columns + column", {{"rows", rows}, {"columns", columns}}));
  return "tiled product";
}

/// Groups of many filters are matrix products, whose left factor is gathered from the data. In others, as in
/// a depthwise convolution, a thread takes one filter over a few places, and so loads each weight once for
/// them all.
std::string write_conv(Product& product, const Conv& conv, const Shape& result, Module& module) {
  constexpr int64_t many_filters = 8;
  const Buffer& w = module.inputs()[1];
  const Shape size = spatial(w.shape);
  const Slider slider(conv.window, size, module.inputs()[0], spatial(result));
  const int64_t depth = w.shape[1];
  const int64_t taps = depth > 0 ? element_count(size) : 0;
  const int64_t area = element_count(spatial(result));
  const int64_t group_size = result[1] / conv.groups;
  const auto strip = static_cast<int>(std::min<int64_t>(area, 4));
  const std::string weight = plus(plus(times("filter", w.strides[0]), times("layer", w.strides[1])),
                                  Walk(size, spatial(w.strides)).offset("tap"));
  Bindings names = {{"depth", depth},
                    {"taps", taps},
                    {"area", area},
                    {"filters", result[1]},
                    {"group_size", group_size},
                    {"strip", strip},
                    {"strips", ceil_div(area, strip)},
                    {"unroll", depth == 1 && taps <= 25 ? taps : 1},
                    {"weight", product.factor(1, weight)},
                    {"datum", product.factor(0, slider.offset())}};
  if (group_size >= many_filters && taps > 0) {
    const std::string left = fill(R"(const Index image = row / $area, place = row % $area;
                                     const Index tap = k / $depth, channel = batch * $depth + k % $depth;
                                     )",
                                  names) +
                             slider.at_tap(fill("value = $datum;", names));
    const std::string right =
        fill(R"(const Index filter = batch * $group_size + column, tap = k / $depth, layer = k % $depth;
                                      value = $weight;)",
             names);
    product.add_tiled_kernel(
        conv.groups, taps * depth, {result[0] * area, true, left}, {group_size, true, right},
        fill("(row / $area * $filters + batch * $group_size + column) * $area + row % $area", names));
    return "tiled convolution";
  }
  const auto for_each_place = [&](std::string_view body) {
    return for_each_lane(strip, fill("if (const Index place = first + lane; place < $area) {\n$body\n}",
                                     {{"area", area}, {"body", body}}));
  };
  names.emplace_back(
      "accumulate",
      for_each_place(slider.at_tap(fill("sums[lane] = multiply_add($datum, weight, sums[lane]);", names))));
  names.emplace_back(
      "finish", for_each_place(product.finish("sums[lane]",
                                              fill("(image * $filters + filter) * $area + place", names))));
  module.add_flat_kernel("direct_convolution", result[0] * ceil_div(area, strip) * result[1],
                         fill(R"(
      const Index filter = item % $filters, first = item / $filters % $strips * $strip, image = item / $filters / $strips;
      Sum sums[$strip] = {};
      #pragma unroll $unroll
      for (Index tap = 0; tap < $taps; ++tap) {
        #pragma unroll 1
        for (Index layer = 0; layer < $depth; ++layer) {
          const Index channel = filter / $group_size * $depth + layer;
          const Sum weight = $weight;
          $accumulate
        }
      }
      $finish)",
                              names));
  return "direct convolution";
}

}  // namespace

std::string write_product(const Fused& fused, Module& module) {
  Product product(fused, module);
  const Shape result = sizes(fused.space);
  const Conv* conv = std::get_if<Conv>(&fused.head);
  return conv != nullptr ? write_conv(product, *conv, result, module) : write_matmul(product, result, module);
}

/// A thread takes a pack of channels at one place. It visits only the taps on the data, however large the
/// window is.
std::string write(const Pool& pool, Module& module) {
  constexpr int64_t many_taps = 512;
  const Buffer& x = module.inputs()[0];
  const Buffer& result = module.outputs()[0];
  const int64_t channels = result.shape[1];
  int width = x.strides[1] == 1 && result.strides[1] == 1 ? widest_access : 1;
  while (channels % width != 0 || !x.packs(width) || !result.packs(width)) width /= 2;
  const bool averages = pool.kind != Pool::Kind::max;
  const Combiner combiner = averages ? Combiner::sum : Combiner::max;
  double taps = 1;
  for (const int64_t size : pool.size) taps *= static_cast<double>(size);
  const DType total = averages && taps > many_taps ? DType::float64 : x.dtype;
  module.define(combiner_definition("combine", combiner, total));

  const Shape places = spatial(result.shape);
  const Slider slider(pool.window, pool.size, x, places);
  const std::string divisor = slider.for_each_axis(
      pool.kind == Pool::Kind::average ? " * (end$k - first$k)"
                                       : " * taps_before<Index>($padded - start$k, $size, $dilation)");
  const Bindings names = {{"T", type_name(x.dtype)},
                          {"Total", type_name(total)},
                          {"identity", identity(combiner, total)},
                          {"divisor", divisor}};
  module.add_flat_kernel(
      "pool", result.count() / width,
      fill(
          R"(const Index channel = item % $packs * $width, place = item / $packs % $area, image = item / $packs / $area;
              $bounds
              $Total totals[$width];
              $start
              $loops
              const auto pack = load<$width>(&in0[$offset]);
              $accumulate
              $ends
              Pack<$T, $width> result;
              $finish
              store(&out0[$destination], result);)",
          {names[0],
           names[1],
           {"packs", channels / width},
           {"width", width},
           {"area", element_count(places)},
           {"bounds", slider.for_each_axis(R"(const Index start$k = $start;
                                               const Index first$k = taps_before<Index>(-start$k, $size, $dilation);
                                               const Index end$k = taps_before<Index>($length - start$k, $size, $dilation);
                                               )")},
           {"start", for_each_lane(width, fill("totals[lane] = $identity;", names))},
           {"loops", slider.for_each_axis(R"(#pragma unroll 1
                                              for (Index tap$k = first$k; tap$k < end$k; ++tap$k) {
                                              const Index at$k = start$k + tap$k * $dilation;
                                              )")},
           {"offset", slider.offset()},
           {"accumulate", for_each_lane(width, "totals[lane] = combine(totals[lane], pack.at[lane]);")},
           {"ends", slider.for_each_axis("}\n")},
           {"finish",
            for_each_lane(width, fill(averages ? "result.at[lane] = $T(totals[lane] / ($Total(1)$divisor));"
                                               : "result.at[lane] = totals[lane];",
                                      names))},
           {"destination", plus(plus(times("image", result.strides[0]), times("channel", result.strides[1])),
                                Walk(places, spatial(result.strides)).offset("place"))}}));
  return "pool";
}

}  // namespace graphrun::cuda
