// Resize and Upsample. The filters are separable, so the axes are resampled one after another, each from a
// small table of positions and weights.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/ops/call.h"
#include "core/ops/interpolation.h"

namespace graphrun::ops {
namespace {

constexpr float modest_scale = 1024;

/// Describes how one axis is resized.
struct Stretch {
  size_t entry;  ///< This is the axis's index in `scales`, `sizes` and `roi`.
  int axis;
  Dim from;
  Dim to;
  Dim scale_bits;  ///< The scale is a float32, as ONNX's `scales` are, so that a tie rounds as it does there.

  float scale() const { return std::bit_cast<float>(static_cast<int32_t>(scale_bits.size())); }
};

/// Opset 11 has no way to omit an input but an empty tensor.
bool is_given(const Call& call, size_t position) { return call.nonempty_input(position).has_value(); }

Dim bits_of(float scale, std::span<const Dim> made_from) {
  return Dim::derived(std::bit_cast<int32_t>(scale), "scale", made_from);
}

Dim scaled_size(Dim size, float scale, Dim scale_bits, float rounding = 0) {
  const bool whole = scale == std::floor(scale) && !scale_bits.symbolic();
  if (whole && scale <= modest_scale) return size * static_cast<int64_t>(scale);
  const float scaled = std::floor((scale * static_cast<float>(size.size())) + rounding);
  if (!(scaled < 0x1p62F)) refuse("a size of {} scaled by {} is too large", size.size(), scale);
  if (whole && scale < 0x1p62F) return size * static_cast<int64_t>(scale);
  return Dim::derived(static_cast<int64_t>(scaled), "resize", std::array{size, scale_bits});
}

std::vector<Stretch> stretches_by_scales(Term x, const Axes& axes, Term scales) {
  require_shape(scales, {std::ssize(axes)}, "scales");
  const std::vector<double> factors = reals_of(scales);
  const Dims origins = numbers_of(scales);
  std::vector<Stretch> stretches;
  for (size_t k = 0; k < axes.size(); ++k) {
    const auto scale = static_cast<float>(factors[k]);
    if (!(scale > 0)) refuse("the scale of axis {} must be above 0, not {}", axes[k], scale);
    const Dim bits = scale == 1 ? bits_of(1, {}) : bits_of(scale, std::array{origins[k]});
    stretches.push_back({k, axes[k], x.dim(axes[k]), scaled_size(x.dim(axes[k]), scale, bits), bits});
  }
  return stretches;
}

std::vector<Stretch> stretches_by_sizes(const Call& call, const Axes& axes) {
  const Term x = call.input(0);
  require_shape(call.input(3), {std::ssize(axes)}, "sizes");
  const Dims wanted = call.required_list("sizes");
  std::vector<Stretch> stretches;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Dim from = x.dim(axes[k]);
    if (wanted[k] < 0 || (from.size() == 0 && wanted[k] > 0))
      refuse("cannot resize axis {} of {} to {}", axes[k], to_string(x.shape()), wanted[k].size());
    // Exporters often spell out the batch and the channels, which then stay as they are.
    const Dim to = axes[k] < 2 && same_size(wanted[k], from) ? from : wanted[k];
    const float scale =
        same_size(from, 0) ? 1 : static_cast<float>(to.size()) / static_cast<float>(from.size());
    stretches.push_back(
        {k, axes[k], from, to, to == from ? bits_of(1, {}) : bits_of(scale, std::array{from, to})});
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return stretches;

  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  const float scale = (policy == "not_larger" ? least : most).scale();
  Dims origins = wanted;
  for (const Stretch& stretch : stretches) origins.push_back(stretch.from);
  for (Stretch& stretch : stretches) {
    stretch.scale_bits = bits_of(scale, origins);
    stretch.to = scaled_size(stretch.from, scale, stretch.scale_bits, 0.5F);
  }
  return stretches;
}

/// Whether `x` has enough channels to be resampled with them innermost. Whole pixels then move at a time, and
/// the convolutions around it want that order. An odd number of channels is most likely the scores of
/// classes.
bool is_feature_map(Term x) {
  constexpr int64_t many_channels = 16;
  // A graph's input is row-major, and would have to be copied first.
  return x.rank() >= 3 && !x.dim(1).symbolic() && x.dim(1) >= many_channels && x.dim(1).size() % 8 == 0 &&
         !x.builder().graph().producer(x.id()).is<Input>();
}

class Resampler {
 public:
  /// `mapping` is a coordinate_transformation_mode. `roi` has a row of starts and a row of ends.
  Resampler(const Call& call, std::string_view mapping, std::optional<Term> roi = {})
      : call_(call),
        mode_(call.opset() < 11 ? call.choice("mode", {"nearest", "linear", "bilinear"})
                                : call.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(mapping),
        roi_(roi),
        real_(call.main_type() == DType::float64 && mode_ != "nearest" ? DType::float64 : DType::float32) {}

  Term resize(std::vector<Stretch> stretches) const {
    Term x = call_.input(0);
    Dims dims = x.dims();
    for (const Stretch& stretch : stretches) dims[stretch.axis] = stretch.to;
    if (same_size(product(dims), 0)) return filled(call_.builder(), x.dtype(), dims, 0);
    if (!roi_) std::erase_if(stretches, [](const Stretch& s) { return s.to == s.from && s.scale() == 1; });
    if (stretches.empty()) return x;

    // An inner axis costs the most for each element, so it is resampled while the image is smallest.
    std::ranges::sort(stretches, {}, [](const Stretch& s) {
      return !s.scale_bits.symbolic() && s.scale() < 1 ? s.axis - (2 * max_rank) : -s.axis;
    });
    if (!is_feature_map(x) || std::ranges::any_of(stretches, [](const Stretch& s) { return s.axis < 2; }))
      return resample(x, stretches);
    for (Stretch& stretch : stretches) --stretch.axis;
    return move_axis(resample(move_axis(x, 1, x.rank() - 1), stretches), x.rank() - 1, 1);
  }

 private:
  Term resample(Term x, const std::vector<Stretch>& stretches) const {
    if (std::ranges::all_of(stretches, [&](const Stretch& s) { return only_repeats(s); }) &&
        x.rank() + std::ssize(stretches) <= max_rank)
      return repeated(x, stretches);
    if (mode_ != "nearest") x = as_real(x);
    std::optional<Term> inside;
    for (const Stretch& stretch : stretches) {
      const Term source = sources(stretch);
      x = mode_ == "nearest" ? take(x, stretch.axis, nearest(stretch, source)) : filter(x, stretch, source);
      if (!roi_) continue;
      const Term within =
          align(less_equal(0, source) & less_equal(source, stretch.from - 1), stretch.axis, x.rank());
      inside = inside ? *inside & within : within;
    }
    x = saturate(x, call_.main_type());
    if (!inside) return x;
    return where(*inside, x, filled(call_.builder(), x.dtype(), {}, call_.real("extrapolation_value")));
  }

  /// Whether position k of the result is position k / scale of the input, for a whole scale.
  bool only_repeats(const Stretch& stretch) const {
    if (mode_ != "nearest" || stretch.scale_bits.symbolic()) return false;
    const float scale = stretch.scale();
    if (scale < 1 || scale > modest_scale || scale != std::floor(scale) ||
        stretch.to != stretch.from * static_cast<int64_t>(scale))
      return false;
    if (mapping_ == "asymmetric") return call_.opset() < 11 || rounding() == "floor";
    return (mapping_ == "half_pixel" || mapping_ == "pytorch_half_pixel") && rounding().starts_with("round");
  }

  /// Repeats the elements by copying them. The stretches are sorted from the last axis to the first.
  static Term repeated(Term x, std::span<const Stretch> stretches) {
    // The last axis gets a copy of its own, in which all the rows are one long one.
    if (stretches.size() > 1 && stretches[0].axis == x.rank() - 1)
      return repeated(repeated(x, stretches.first(1)), stretches.subspan(1));
    Dims result = x.dims();
    Dims spaced = result;
    Dims spread = result;
    for (const Stretch& stretch : stretches) {
      result[stretch.axis] = stretch.to;
      spaced.insert(spaced.begin() + stretch.axis + 1, 1);
      spread.insert(spread.begin() + stretch.axis + 1, static_cast<int64_t>(stretch.scale()));
    }
    return reshape(broadcast(reshape(x, spaced), spread), result);
  }

  std::string_view rounding() const {
    return call_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  Term real(Dim number) const { return constant(call_.builder(), {number}, {}, real_); }

  Term scale_of(const Stretch& stretch) const {
    const Dim bits =
        Dim::derived(std::bit_cast<int64_t>(double{stretch.scale()}), "real", std::array{stretch.scale_bits});
    Constant scale = Constant::of(real_, {}, std::array{bits});
    return {call_.builder(), call_.builder().emit(std::move(scale), {})};
  }

  /// Returns the coordinate in the input of each position in the result.
  Term sources(const Stretch& stretch) const {
    const Term x = cast(iota(call_.builder(), stretch.to), real_);
    const Term scale = scale_of(stretch);
    const Term last = real(stretch.from - 1);
    const Term several = less(1, real(stretch.to));
    if (mapping_ == "asymmetric") return x / scale;
    if (mapping_ == "align_corners") return where(several, x * last / real(stretch.to - 1), 0);
    if (mapping_ == "tf_half_pixel_for_nn") return (x + 0.5) / scale;
    if (roi_) {
      const Term bounds = pick(cast(*roi_, real_), 1, static_cast<int64_t>(stretch.entry));
      const Term start = pick(bounds, 0, 0);
      const Term end = pick(bounds, 0, 1);
      const Term spread = start * last + x * (end - start) * last / (stretch.to - 1);
      return where(several, spread, (start + end) * 0.5 * last);
    }
    if (mapping_ == "half_pixel_symmetric") return (x - real(stretch.to - 1) * 0.5) / scale + last * 0.5;
    const Term centered = (x + 0.5) / scale - 0.5;
    return mapping_ == "half_pixel" ? centered : where(several, centered, 0);
  }

  Term nearest(const Stretch& stretch, Term source) const {
    const std::string_view how = rounding();
    const Term position = [&] {
      if (call_.opset() < 11) return where(less(scale_of(stretch), 1), ceil(source), floor(source));
      if (how == "floor") return floor(source);
      if (how == "ceil") return ceil(source);
      return how == "round_prefer_floor" ? ceil(source - 0.5) : floor(source + 0.5);
    }();
    return clamp(cast(position, DType::int64), 0, stretch.from - 1);
  }

  /// Antialiasing widens the filter by as much as the axis shrinks.
  Term filter(Term x, const Stretch& stretch, Term source) const {
    const bool antialias = call_.flag("antialias");
    Dim radius = mode_ == "cubic" ? 2 : 1;
    if (antialias) {
      const double widened = std::ceil(static_cast<double>(radius.size()) / std::min(stretch.scale(), 1.0F));
      radius = Dim::derived(static_cast<int64_t>(widened), "antialias", std::array{stretch.scale_bits});
    }
    // `pixels` and `weights` have the shape [taps, positions].
    const Term offsets = align(iota(call_.builder(), radius * 2) - (radius - 1), 0, 2);
    const Term pixels = cast(floor(source), DType::int64) + offsets;
    Term distance = abs(cast(pixels, real_) - source);
    if (antialias) distance = distance * min(scale_of(stretch), 1);
    Term weights = mode_ == "cubic" ? cubic_weight(distance, call_.real("cubic_coeff_a", -0.75))
                                    : linear_weight(distance);
    if (call_.flag("exclude_outside")) weights = where(is_inside(pixels, stretch.from), weights, 0);
    if (antialias || call_.flag("exclude_outside")) weights = weights / reduce(Combiner::sum, weights, {0});
    weights = cast(weights, x.dtype());
    const Term clamped = clamp(pixels, 0, stretch.from - 1);

    const int axis = stretch.axis;
    constexpr int64_t longest_spelled_out = 8;
    if (radius.symbolic() || radius > longest_spelled_out) {
      const Term weighted = take(x, axis, clamped) * align(weights, axis, x.rank() + 1);
      return squeeze(reduce(Combiner::sum, weighted, {axis}), {axis});
    }
    const auto tap = [&](int64_t k) {
      const Term values = take(x, axis, pick(clamped, 0, k));
      return values * align(pick(weights, 0, k), axis, x.rank());
    };
    Term total = tap(0);
    for (int64_t k = 1; k < 2 * radius.size(); ++k) total = total + tap(k);
    return total;
  }

  const Call& call_;
  std::string_view mode_;
  std::string_view mapping_;
  std::optional<Term> roi_;
  DType real_;  ///< The coordinates are computed in this type.
};

/// Lowers Upsample, and Resize at opset 10.
Term upsample(const Call& call) {
  const Term x = call.input(0);
  const Axes axes = axis_range(0, x.rank());
  const Term scales =
      call.has("scales") ? constant(call.builder(), call.tensor("scales", DType::float32)) : call.input(1);
  return Resampler(call, "asymmetric").resize(stretches_by_scales(x, axes, scales));
}

Term resize(const Call& call) {
  const Term x = call.input(0);
  const std::optional<Dims> named = call.list("axes");
  const Axes axes = named ? resolve_axes(*named, x.rank()) : axis_range(0, x.rank());
  if (is_given(call, 2) == is_given(call, 3)) refuse("give either \"scales\" or \"sizes\", and not both");

  const std::string_view mapping =
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  std::optional<Term> roi;
  if (mapping == "tf_crop_and_resize") {
    if (!is_given(call, 1)) refuse("tf_crop_and_resize needs the input \"roi\"");
    require_shape(call.input(1), {2 * std::ssize(axes)}, "roi");
    roi = reshape(call.input(1), {2, std::ssize(axes)});
  }
  return Resampler(call, mapping, roi)
      .resize(is_given(call, 2) ? stretches_by_scales(x, axes, call.input(2))
                                : stretches_by_sizes(call, axes));
}

}  // namespace

Operators resize_operators() {
  const InputRule scales = typed("scales", float_types);
  // clang-format off
  return {
      {"Upsample", 7, all_types, {"X", scales.attribute_before(9)}, {"mode"}, upsample},
      {"Resize", 10, all_types, {"X", scales}, {"mode"}, upsample},
      {"Resize", 11, all_types,
       {"X", typed("roi", float_types).optional(), scales.optional(), indices("sizes").optional()},
       {"mode", "coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a", "exclude_outside",
        "extrapolation_value", since(18, "antialias"), since(18, "axes"), since(18, "keep_aspect_ratio_policy")},
       resize},
  };
  // clang-format on
}

}  // namespace graphrun::ops
