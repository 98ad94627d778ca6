// The transposes of the window operators: each element of the input spreads over a window of the result.
#include <algorithm>

#include "core/base/checked.h"
#include "core/ops/windows.h"

namespace graphrun::ops {
namespace {

/// The length that `size` windows cover along an axis, less `trimmed`.
Dim covered(const Window& window, const Shape& kernel, size_t axis, Dim size, Dim trimmed = 0) {
  return size * window.strides[axis] +
         (Dim(extent_of(window, kernel, axis)) - window.strides[axis] - trimmed);
}

/// The same less the window's pads, for each spatial axis of `x`, plus `extra`.
Dims spread_dims(Term x, const Window& window, const Shape& kernel, const Shape& extra) {
  Dims dims;
  for (int k = 0; k < std::ssize(kernel); ++k) {
    const Dim trimmed = Dim(window.pads_before[k]) + window.pads_after[k] - extra[k];
    dims.push_back(covered(window, kernel, k, x.dim(k + 2), trimmed));
    if (dims.back().size < 0) refuse("the pads remove more than axis {} of the result has", k + 2);
  }
  return dims;
}

/// The spatial sizes of ConvTranspose's result. Sets the leading pads where they follow from those sizes.
Dims transposed_dims(const Call& call, const Shape& kernel, Window& window) {
  const Term x = call.input(0);
  const auto axes = std::ssize(kernel);
  const Shape extra = per_axis(call, "output_padding", axes, 0);
  const std::string_view mode = auto_pad(call);
  if (mode == "VALID") window.pads_before = window.pads_after = Shape(axes, 0);
  if (!call.has("output_shape") && !mode.starts_with("SAME")) return spread_dims(x, window, kernel, extra);

  Dims dims;
  if (const std::optional<Shape> stated = call.integers("output_shape")) {
    // Some exporters give the batch and the channels too.
    const Shape shape = per_axis(call, "output_shape", std::ssize(*stated) == x.rank() ? x.rank() : axes, 0);
    dims.assign(shape.end() - axes, shape.end());
  } else {
    for (int k = 0; k < axes; ++k) dims.push_back(x.dim(k + 2) * window.strides[k]);
  }
  for (int k = 0; k < axes; ++k) {
    const int64_t total =
        std::max<int64_t>(covered(window, kernel, k, x.dim(k + 2), dims[k] - extra[k]).size, 0);
    window.pads_before[k] = mode == "SAME_UPPER" ? total / 2 : total - (total / 2);
  }
  return dims;
}

/// The weights [C, M / groups, ...] as those of a plain convolution, with M filters for each phase of the
/// strides: the taps that fall on that phase, last first. Its channels are in the order group, phase, filter.
Term phase_filters(Term weights, int64_t groups, const Window& window, const Shape& kernel) {
  const auto axes = static_cast<int>(kernel.size());
  Axes phase_axes;
  Axes tap_axes;
  weights = split_axis(weights, 0, {groups, divide_evenly(weights.dim(0), groups, "number of channels")});
  for (int k = 0; k < axes; ++k) {
    const int axis = 3 + (2 * k);
    const int64_t stride = window.strides[k];
    int64_t length = kernel[k];
    if (stride > 1 && window.dilations[k] > 1) {
      length = extent_of(window, kernel, k);
      weights =
          merge_axes(fit_axis(unsqueeze(weights, axis + 1), axis + 1, window.dilations[k]), axis, axis + 2);
    }
    const Dim taps = ceil_div(length, stride);
    weights = flip(split_axis(fit_axis(weights, axis, taps * stride), axis, {taps, stride}), axis);
    tap_axes.push_back(axis);
    phase_axes.push_back(axis + 1);
  }
  Axes order = {0, 2, 1};
  order.insert(order.begin() + 1, phase_axes.begin(), phase_axes.end());
  order.insert(order.end(), tap_axes.begin(), tap_axes.end());
  return merge_axes(copy_of(transpose(weights, order)), 0, axes + 2);
}

/// Moves the phases from the channels of `y` to its spatial axes. The result has its channels innermost, as
/// the next convolution will want; along one axis, nothing has to be copied for that.
Term interleave_phases(Term y, int64_t groups, Dim filters, const Shape& strides) {
  const auto axes = static_cast<int>(strides.size());
  Axes order = {0};
  Dims dims = {y.dim(0)};
  for (int k = 0; k < axes; ++k) {
    order.insert(order.end(), {axes + 3 + k, 2 + k});
    dims.push_back(y.dim(2 + k) * strides[k]);
  }
  order.insert(order.end(), {1, axes + 2});
  const Term phases = split_axis(y, 1, join(join({groups}, static_dims(strides)), {filters}));
  return move_axis(reshape(transpose(phases, order), join(dims, {filters * groups})), axes + 1, 1);
}

/// Each phase of the strides is a plain convolution of the input, so no product with an inserted zero is
/// taken.
Term transposed_convolution(const Call& call) {
  const Term x = call.input(0);
  const Term weights = call.input(1);
  const Shape kernel = kernel_of(call, weights);
  if (weights.dim(0).size != x.dim(1).size) {
    refuse("the data {} has {} channels, but the weights {} take {}", to_string(x.shape()), x.dim(1).size,
           to_string(weights.shape()), weights.dim(0).size);
  }
  const int64_t groups = call.integer("group", 1);
  Window window = stated_window(call, kernel.size());
  const Dims dims = transposed_dims(call, kernel, window);
  const Term filters = phase_filters(weights, groups, window, kernel);

  // The convolution's pads leave out the strides that the result skips whole, and reach to its end.
  Conv conv{.groups = groups};
  Dims starts = {0, 0};
  for (int k = 0; k < std::ssize(kernel); ++k) {
    const int64_t stride = window.strides[k];
    const int64_t dilation = stride == 1 ? window.dilations[k] : 1;
    const int64_t reach = (filters.dim(k + 2).size - 1) * dilation;
    const int64_t skipped = std::min(window.pads_before[k] / stride, reach);
    starts.emplace_back(window.pads_before[k] - (skipped * stride));
    const int64_t places = std::max<int64_t>(ceil_div((starts.back() + dims[k]).size, stride), 1);
    conv.window.strides.push_back(1);
    conv.window.dilations.push_back(dilation);
    conv.window.pads_before.push_back(reach - skipped);
    conv.window.pads_after.push_back(std::max<int64_t>(checked_add(places, skipped) - x.dim(k + 2).size, 0));
  }
  const Dim channels = weights.dim(1) * groups;
  std::optional<Term> bias = call.optional_input(2);
  if (bias) {
    require_shape(*bias, {channels}, "the bias");
    const Dims per_phase = {groups, product(static_dims(window.strides)), weights.dim(1)};
    bias = merge_axes(copy_of(broadcast(reshape(*bias, {groups, 1, weights.dim(1)}), per_phase)), 0, 3);
  }
  const Term y =
      interleave_phases(add_bias(emit(conv, {x, filters}), bias), groups, weights.dim(1), window.strides);
  return slice(y, {.starts = starts, .steps = Shape(x.rank(), 1), .dims = join({x.dim(0), channels}, dims)});
}

/// The indices count in the shape that the windows cover. A larger output_shape pads that with zeros.
Term max_unpool(const Call& call) {
  const Term x = call.input(0);
  require_least_rank(x, 3, "the input");
  require_shape(call.input(1), x.dims(), "the indices");
  const Shape kernel = per_axis(call, "kernel_shape", x.rank() - 2, 1);
  Dims dims =
      join(x.dims(0, 2), spread_dims(x, stated_window(call, kernel.size()), kernel, Shape(kernel.size())));
  const Dims wanted = call.list("output_shape").value_or(dims);
  if (wanted.size() != dims.size())
    refuse("output_shape must have {} sizes, not {}", dims.size(), to_string(sizes(wanted)));
  for (size_t k = 0; k < dims.size(); ++k) dims[k] = wanted[k].size <= dims[k].size ? wanted[k] : dims[k];

  const Dim count = product(x.dims());
  const Term zeros = reshape(filled(call.builder(), x.dtype(), dims, 0), {product(dims), 1});
  const Term positions = reshape(cast(call.input(1), DType::int64), {count});
  Term y = reshape(emit(Scatter{}, {zeros, positions, reshape(x, {count, 1})}), dims);
  for (int axis = 0; axis < y.rank(); ++axis) y = fit_axis(y, axis, wanted[axis]);
  return y;
}

Term columns_to_image(const Call& call) {
  const Term x = call.input(0);
  require_rank(x, 3, "the input");
  const Dims image = call.required_list("image_shape");
  const Shape block = sizes(call.required_list("block_shape"));
  if (block.empty() || block.size() != image.size() || std::ranges::min(block) < 1) {
    refuse("block_shape {} needs a size of at least 1 for each axis of image_shape {}", to_string(block),
           to_string(sizes(image)));
  }
  const Window window = stated_window(call, block.size());
  const Dims places = places_of(window, block, image);
  const Dim taps = product(static_dims(block));
  const Dim channels = divide_evenly(x.dim(1), taps, "height of the columns");
  require_shape(x, {x.dim(0), x.dim(1), product(places)}, "the input");

  // One row for each pixel, and one more for what falls on the padding.
  const Dim width = x.dim(0) * channels;
  const Term rows = merge_axes(tap_positions(call.builder(), window, block, places, image), 0, 2);
  const Term updates =
      reshape(transpose(split_axis(x, 1, {channels, taps}), {3, 2, 0, 1}), {rows.dim(0), width});
  const Scatter sum{x.dtype() == DType::boolean ? Combiner::max : Combiner::sum};
  const Term sums =
      emit(sum, {filled(call.builder(), x.dtype(), {product(image) + 1, width}, 0), rows, updates});
  return reshape(swap_axes(slice_axis(sums, 0, 0, product(image)), 0, 1), join({x.dim(0), channels}, image));
}

}  // namespace

Operators spreading_operators() {
  // clang-format off
  return {
      {"ConvTranspose", 1, float_types, {"X", "W", matching("B").optional()},
       {"kernel_shape", "strides", "pads", "auto_pad", "dilations", "group", "output_padding", "output_shape"},
       transposed_convolution, Work::product},
      {"MaxUnpool", 9, float_types, {"X", indices("I"), indices("output_shape").optional()},
       {required("kernel_shape"), "strides", "pads"}, max_unpool},
      {"Col2Im", 18, all_types, {"input", indices("image_shape"), indices("block_shape")},
       {"strides", "pads", "dilations"}, columns_to_image, Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
