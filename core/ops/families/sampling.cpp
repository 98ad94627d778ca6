// Operators that read images at coordinates which the run computes. Each pixel is gathered with all its
// channels.
#include "core/base/limits.h"
#include "core/ops/interpolation.h"
#include "core/ops/windows.h"

namespace graphrun::ops {
namespace {

/// One of the pixels around a coordinate, along one axis.
struct Tap {
  Term pixel;
  Term weight;
};

using Taps = std::vector<Tap>;

Taps taps_around(Term coordinate, bool cubic = false) {
  const Term whole = floor(coordinate);
  const Term pixel = cast(whole, DType::int64);
  const Term rest = coordinate - whole;
  if (!cubic) return {{pixel, 1 - rest}, {pixel + 1, rest}};
  Taps taps;
  for (int k = -1; k <= 2; ++k) taps.push_back({pixel + k, cubic_weight(abs(rest - k), -0.75)});
  return taps;
}

/// Images [N, C, ...], arranged for reading about `reads` pixels. Where those are few, a copy of the images
/// would take longer than the reading.
class Images {
 public:
  Images(Term x, Dim reads)
      : size_(x.dims(2, x.rank())), channels_(x.dim(1)), form_(form_for(x, reads)), data_(x) {
    if (form_ == Form::planes) {
      data_ = merge_axes(x, 0, x.rank());
      return;
    }
    data_ = merge_axes(move_axis(x, 1, x.rank() - 1), 0, x.rank() - 1);
    if (form_ == Form::padded_rows) data_ = fit_axis(data_, 0, data_.dim(0) + 1);
  }

  /// Returns the channels of each pixel as a last axis. A pixel outside the image gives zeros.
  Term at(Term image, const Terms& pixels) const {
    Term row = (form_ == Form::planes ? image * channels_ : image) * size_[0] + pixels[0];
    Term inside = is_inside(pixels[0], size_[0]);
    for (size_t k = 1; k < size_.size(); ++k) {
      row = row * size_[k] + pixels[k];
      inside = inside & is_inside(pixels[k], size_[k]);
    }
    if (form_ == Form::padded_rows) return take(data_, 0, where(inside, row, data_.dim(0) - 1));
    row = where(inside, row, 0);
    if (form_ == Form::planes)
      row = unsqueeze(row, row.rank()) + iota(row.builder(), channels_) * product(size_);
    const Term values = take(data_, 0, row);
    return where(unsqueeze(broadcast(inside, values.dims(0, values.rank() - 1)), values.rank() - 1), values,
                 0);
  }

  /// Adds the weighted pixels of every choice of one tap along each axis.
  Term blend(Term image, const std::vector<Taps>& axes) const {
    constexpr int64_t most_pixels = 4096;
    int64_t choices = 1;
    for (const Taps& taps : axes) {
      choices *= std::ssize(taps);
      if (choices > most_pixels) refuse("{} axes are too many to interpolate along", axes.size());
    }
    const auto weighted = [&](int64_t choice) {
      Terms pixels;
      Term weight = axes[0][choice % axes[0].size()].weight;
      for (const Taps& taps : axes) {
        const Tap& tap = taps[choice % taps.size()];
        if (!pixels.empty()) weight = weight * tap.weight;
        pixels.push_back(tap.pixel);
        choice /= std::ssize(taps);
      }
      const Term values = at(image, pixels);
      return values * unsqueeze(cast(weight, values.dtype()), weight.rank());
    };
    Term total = weighted(0);
    for (int64_t choice = 1; choice < choices; ++choice) total = total + weighted(choice);
    return total;
  }

 private:
  /// A row holds the channels of one pixel. The padding is one more row, of zeros.
  enum class Form : uint8_t { padded_rows, rows, planes };

  static Form form_for(Term x, Dim reads) {
    const int64_t pixels = (x.dim(0) * product(x.dims(2, x.rank()))).example();
    if (x.type().empty() || reads.example() >= pixels) return Form::padded_rows;
    // A graph's input is row-major, where most other images are channels-last already.
    const bool is_input = x.builder().graph().producer(x.id()).is<Input>();
    return is_input && reads.example() < pixels / 4 ? Form::planes : Form::rows;
  }

  Dims size_;
  Dim channels_;
  Form form_;
  Term data_;
};

/// Returns the pixel that a padding_mode puts in the place of one outside the image.
Term padded_pixel(Term pixel, Dim size, std::string_view padding, bool align_corners) {
  if (padding == "zeros") return pixel;
  if (padding == "border") return clamp(pixel, 0, size - 1);
  // The mirrors stand at the centres of the outer pixels, or else at their edges.
  const Term period = max(constant(pixel.builder(), {(align_corners ? size - 1 : size) * 2}, {}), 1);
  const Term phase = mod(pixel, period);
  return min(phase, period - phase - (align_corners ? 0 : 1));
}

Term grid_sample(const Call& call) {
  const Term x = call.input(0);
  const Term grid = widen(call.input(1));
  require_least_rank(x, 3, "the input");
  require_rank(grid, x.rank(), "the grid");
  const int axes = x.rank() - 2;
  require_shape(grid, join(join({x.dim(0)}, grid.dims(1, axes + 1)), {axes}), "the grid");
  const std::string_view mode = call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = call.flag("align_corners");

  Terms nearest;
  std::vector<Taps> taps;
  for (int k = 0; k < axes; ++k) {
    // The grid lists the innermost axis first, and goes from -1 to 1.
    const Dim size = x.dim(k + 2);
    const Term shifted = pick(grid, axes + 1, axes - 1 - k) + 1;
    const Term coordinate = align_corners ? shifted * 0.5 * (size - 1) : (shifted * size - 1) * 0.5;
    const auto padded = [&](Term pixel) { return padded_pixel(pixel, size, padding, align_corners); };
    if (mode == "nearest") {
      nearest.push_back(padded(cast(round(coordinate), DType::int64)));
    } else {
      for (Tap& tap : taps.emplace_back(taps_around(coordinate, mode.ends_with("cubic"))))
        tap.pixel = padded(tap.pixel);
    }
  }
  const Term image = positions_along(call.builder(), grid.dims(0, axes + 1), 0);
  Dim reads = product(grid.dims(0, axes + 1));
  for (const Taps& along : taps) reads = reads * std::ssize(along);
  const Term y =
      mode == "nearest" ? Images(x, reads).at(image, nearest) : Images(as_real(x), reads).blend(image, taps);
  return move_axis(saturate(y, x.dtype()), axes + 1, 1);
}

Term affine_grid(const Call& call) {
  const Term theta = call.input(0);
  const Dims size = call.required_list("size");
  const auto axes = static_cast<int>(size.size()) - 2;
  if (axes != 2 && axes != 3) refuse("size must have 4 or 5 numbers, not {}", size.size());
  require_shape(theta, {size[0], axes, axes + 1}, "theta");
  const Dims dims = join(join({theta.dim(0)}, {size.begin() + 2, size.end()}), {axes});
  // The grid is computed in float64, because the terms cancel near the centre.
  const auto column = [&](int k) {
    return split_axis(cast(pick(theta, 2, k), DType::float64), 1, join(Dims(axes, 1), {axes}));
  };
  Term grid = column(axes);
  for (int axis = 1; axis <= axes; ++axis) {
    const Term doubled = cast(positions_along(call.builder(), dims, axis), DType::float64) * 2;
    const Term steps = max(constant(call.builder(), {dims[axis] - 1}, {}, DType::float64), 1);
    const Term coordinate = (call.flag("align_corners") ? doubled / steps : (doubled + 1) / dims[axis]) - 1;
    grid = grid + coordinate * column(axes - axis);
  }
  return cast(grid, theta.dtype());
}

Term deformable_convolution(const Call& call) {
  const Term x = call.input(0);
  const Term weights = call.input(1);
  const Shape kernel = kernel_of(call, weights);
  const Window window = stated_window(call, kernel.size());
  const Dims places = places_of(window, kernel, x.dims(2, x.rank()));
  const Dim taps = product(static_dims(kernel));
  const Dim axes = std::ssize(kernel);
  const Dim groups = call.integer("group", 1);
  const Dim offset_groups = call.integer("offset_group", 1);
  const Dim depth = divide_evenly(x.dim(1), groups, "number of channels");
  const Dim filters = divide_evenly(weights.dim(0), groups, "number of filters");
  require_shape(weights, join({weights.dim(0), depth}, static_dims(kernel)), "the weights");

  // Each group of channels with offsets of its own is an image. The samples are [N, places, taps, those
  // groups].
  const Term grouped =
      split_axis(x, 1, {offset_groups, divide_evenly(x.dim(1), offset_groups, "number of channels")});
  const Term image = reshape(iota(call.builder(), x.dim(0) * offset_groups), {x.dim(0), 1, 1, offset_groups});
  const auto per_sample = [&](Term given, Dim count, std::string_view what) {
    require_shape(given, join({x.dim(0), offset_groups * taps * count}, places), what);
    return transpose(reshape(given, {x.dim(0), offset_groups, taps, count, product(places)}),
                     {0, 4, 2, 1, 3});
  };
  const Term offsets = per_sample(call.input(2), axes, "the offsets");
  std::vector<Taps> around;
  for (const Term regular : tap_coordinates(call.builder(), window, kernel, places))
    around.push_back(
        taps_around(pick(offsets, 4, std::ssize(around)) + unsqueeze(cast(regular, x.dtype()), 2)));
  Term samples = Images(merge_axes(grouped, 0, 2), product(offsets.dims()) * 2).blend(image, around);
  if (const auto mask = call.optional_input(4)) samples = samples * per_sample(*mask, 1, "the mask");

  const Term columns =
      transpose(reshape(samples, {x.dim(0) * product(places), taps, groups, depth}), {2, 0, 1, 3});
  const Term matrices = copy_of(transpose(reshape(weights, {groups, filters, depth, taps}), {0, 3, 2, 1}));
  const Term y = batched_matmul(merge_axes(columns, 2, 4), merge_axes(matrices, 1, 3));
  const Term channels_last = reshape(swap_axes(y, 0, 1), join(join({x.dim(0)}, places), {weights.dim(0)}));
  return add_bias(move_axis(channels_last, x.rank() - 1, 1), call.optional_input(3));
}

// ---- Regions of interest.

/// Pools the regions that start at the corners `low` and have these extents. Both are [regions, 2], as x and
/// y.
Term pool_regions(const RegionPool& pool, Term x, Term images, Term low, Term extents) {
  // An empty image may be of any length, for whose taps there would be no room.
  if (same_size(x.dim(2) * x.dim(3), 0)) x = reshape(x, {x.dim(0), x.dim(1), 0, 0});
  const Term bins = constant(x.builder(), {pool.rows, pool.columns}, {2}, x.dtype());
  return emit(pool, {x, concat({flip(low, 1), flip(extents, 1) / bins}, 1), cast(images, DType::int64)});
}

Term roi_align(const Call& call) {
  const Term x = call.input(0);
  require_rank(x, 4, "the input");
  require_rank(call.input(2), 1, "batch_indices");
  require_shape(call.input(1), {call.input(2).dim(0), 4}, "the regions");
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  const RegionPool pool{averages ? RegionPool::Kind::average : RegionPool::Kind::largest_term,
                        call.integer("output_height", 1), call.integer("output_width", 1),
                        call.integer("sampling_ratio")};
  if (pool.rows < 1 || pool.columns < 1) refuse("output_height and output_width must be at least 1");
  if (pool.samples < 0 || pool.samples > limits::list_length)
    refuse("sampling_ratio must be from 0 to {}, not {}", limits::list_length, pool.samples);
  const std::string_view mapping =
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const bool half_pixel = call.opset() >= 16 && mapping == "half_pixel";
  const Term corners = affine(call.input(1), call.real("spatial_scale", 1), half_pixel ? -0.5 : 0);
  const Term low = slice_axis(corners, 1, 0, 2);
  const Term extents = slice_axis(corners, 1, 2, 2) - low;
  return pool_regions(pool, x, call.input(2), low, half_pixel ? extents : max(extents, 1));
}

Term max_roi_pool(const Call& call) {
  const Term x = call.input(0);
  const Term regions = call.input(1);
  require_rank(x, 4, "the input");
  require_rank(regions, 2, "the regions");
  require_shape(regions, {regions.dim(0), 5}, "the regions");
  const Shape bins = per_axis(call, "pooled_shape", 2, 1);
  const Term scaled = affine(slice_axis(regions, 1, 1, 4), call.real("spatial_scale", 1));
  const Term corners = floor(abs(scaled) + 0.5) * map(Function::sign, {scaled});
  const Term low = slice_axis(corners, 1, 0, 2);
  return pool_regions({RegionPool::Kind::largest_pixel, bins[0], bins[1]}, x, pick(regions, 1, 0), low,
                      max(slice_axis(corners, 1, 2, 2) - low + 1, 1));
}

}  // namespace

Operators sampling_operators() {
  // clang-format off
  return {
      {"GridSample", 16, all_types, {"X", typed("grid", float_types)}, {"mode", "padding_mode", "align_corners"},
       grid_sample},
      {"AffineGrid", 20, float_types, {"theta", indices("size")}, {"align_corners"}, affine_grid},
      {"DeformConv", 19, float_types, {"X", "W", "offset", matching("B").optional(), matching("mask").optional()},
       {"kernel_shape", "strides", "pads", "dilations", "group", "offset_group"}, deformable_convolution,
       Work::product},
      {"RoiAlign", 10, float_types, {"X", "rois", indices("batch_indices")},
       {"mode", "output_height", "output_width", "sampling_ratio", "spatial_scale",
        since(16, "coordinate_transformation_mode")}, roi_align, Work::widened},
      {"MaxRoiPool", 1, float_types, {"X", "rois"}, {required("pooled_shape"), "spatial_scale"}, max_roi_pool,
       Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
