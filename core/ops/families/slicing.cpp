// Operators that cut tensors, join them and pad them.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// Narrows one axis of `how` to start:end:step. Negative bounds count from the end, and all are clamped.
void narrow(Slice& how, int axis, Dim start, Dim end, int64_t step) {
  if (step == 0) refuse("the step along axis {} is 0", axis);
  const Dim size = how.dims[axis];
  // Beyond these limits all steps mean the same, and within them nothing overflows.
  constexpr int64_t modest_step = 1024;
  if (step > modest_step || step < -modest_step) step = std::clamp(step, -size.size() - 2, size.size() + 2);

  const int64_t back = step < 0 ? 1 : 0;
  const auto position = [&](Dim bound, Dim least) {
    constexpr int64_t far = int64_t{1} << 60U;  // No arithmetic may be done on a bound beyond this.
    if (bound < -far) return least;
    if (bound > far) return size - back;
    // Exporters write "to the end" as a huge number. Any other bound leaves a Slice at every size.
    const bool is_open = bound.example() >= INT32_MAX || bound.example() <= INT32_MIN + 1;
    if (bound < 0 && bound < least - size) {
      return is_open ? least
                     : Dim::computed(
                           "max", [](std::span<const int64_t> x) { return std::max(x[0], x[1]); },
                           std::array{bound + size, least});
    }
    if (bound < 0) bound = bound + size;
    if (bound <= size - back) return bound;
    if (is_open) return size - back;
    return Dim::computed(
        "min", [](std::span<const int64_t> x) { return std::min(x[0], x[1]); },
        std::array{bound, size - back});
  };
  const Dim first = position(start, 0);
  const Dim span = (position(end, -back) - first) * (step < 0 ? -1 : 1);
  const bool empty = span <= 0 || same_size(size, 0);
  how.starts[axis] = empty ? 0 : first;
  how.dims[axis] = empty ? 0 : (span + (std::abs(step) - 1)) / std::abs(step);
  how.steps[axis] = step;
}

Term slice_ranges(const Call& call) {
  const Term x = call.input(0);
  const Dims starts = call.required_list("starts");
  const Dims ends = call.required_list("ends");
  const std::optional<Dims> named = call.list("axes");
  const Axes axes = named ? resolve_axes(*named, x.rank()) : axis_range(0, static_cast<int>(starts.size()));
  const Dims steps = call.list("steps").value_or(Dims(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    refuse("starts, ends, axes and steps must be equally long, not {}, {}, {} and {}", starts.size(),
           ends.size(), axes.size(), steps.size());
  }
  Slice how = whole(x);
  for (size_t k = 0; k < axes.size(); ++k) {
    narrow(how, resolve_axis(axes[k], x.rank()), starts[k], ends[k], steps[k].size());
  }
  return slice(x, how);
}

/// From opset 18 on, the last part may be smaller.
Dims equal_parts(const Call& call, Dim size) {
  if (!call.has("num_outputs") && call.results_named() == 0) {
    refuse("the number of parts is not given: name them in \"outputs\", or give their sizes as \"split\"");
  }
  const int64_t count = call.integer("num_outputs", call.results_named());
  if (count < 1) refuse("cannot split into {} parts", count);
  check_parts(count);
  if (same_size(size % count, 0)) return Dims(count, size / count);

  Dims parts(count, size / count + 1);
  parts.back() = size - parts.front() * (count - 1);
  if (call.opset() < 18 || parts.back() < 0)
    refuse("cannot split {} into {} equal parts", size.size(), count);
  return parts;
}

Terms split(const Call& call) {
  const Term x = call.input(0);
  const int axis = call.axis(x.rank());
  std::optional<Dims> given = call.list("split");
  if (given && given->empty()) given.reset();
  if (given && call.has("num_outputs")) refuse("give either \"split\" or \"num_outputs\", not both");
  return split_into(x, axis, given ? *given : equal_parts(call, x.dim(axis)));
}

Term concatenate(const Call& call) {
  const Terms parts = call.inputs();
  return concat(parts, call.axis(parts[0].rank()));
}

/// Returns one amount for each side of each axis. An amount may be negative.
Pad pad_amounts(const Call& call, int rank) {
  const Dims pads = call.required_list("pads");
  const std::optional<Dims> named = call.list("axes");
  const Axes axes = named ? resolve_axes(*named, rank) : axis_range(0, rank);
  if (pads.size() != 2 * axes.size()) {
    refuse("pads must have {} numbers, two for each axis, not {}", 2 * axes.size(), pads.size());
  }
  Pad amounts{Dims(rank, 0), Dims(rank, 0)};
  for (size_t k = 0; k < axes.size(); ++k) {
    amounts.before[axes[k]] = pads[k];
    amounts.after[axes[k]] = pads[k + axes.size()];
  }
  return amounts;
}

/// Brings positions outside [0, size) back inside.
Term fold_back(Term position, Dim size, std::string_view mode) {
  if (mode == "edge") return clamp(position, 0, size - 1);
  if (mode == "wrap") return map(Function::mod, {position, size});
  const Dim period = size > 1 ? 2 * (size - 1) : 1;
  const Term phase = map(Function::mod, {position, period});
  return min(phase, map(Function::sub, {period, phase}));
}

/// Returns the padding before an axis or after it, as a view. It must be shorter than the axis.
Term border(Term x, int axis, Dim amount, bool after, std::string_view mode) {
  const Dim size = x.dim(axis);
  if (mode == "wrap") return slice_axis(x, axis, after ? 0 : size - amount, amount);
  if (mode == "reflect") return flip(slice_axis(x, axis, after ? size - amount - 1 : 1, amount), axis);
  Dims dims = x.dims();
  dims[axis] = amount;
  return broadcast(slice_axis(x, axis, after ? size - 1 : 0, 1), dims);
}

Term pad_from_inside(Term x, const Pad& amounts, std::string_view mode) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Dim size = x.dim(axis);
    const Dim before = amounts.before[axis];
    const Dim after = amounts.after[axis];
    if (before + after == 0) continue;
    if (same_size(size, 0) && before + after > 0)
      refuse("cannot pad the empty axis {} in {} mode", axis, mode);
    if (before < size && after < size) {
      x = concat({border(x, axis, before, false, mode), x, border(x, axis, after, true, mode)}, axis);
    } else {
      x = take(x, axis, fold_back(iota(x.builder(), before + size + after) - before, size, mode));
    }
  }
  return x;
}

Term pad(const Call& call) {
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Pad amounts = pad_amounts(call, call.input(0).rank());
  const Term x = call.input(0);
  if (mode != "constant") return pad_from_inside(crop(x, amounts), amounts, mode);
  const std::optional<Term> given = call.optional_input(2);
  const Term fill =
      given ? as_scalar(*given, "constant_value") : filled(call.builder(), x.dtype(), {}, call.real("value"));
  // One side may cut off the whole input and a part of what the other side adds.
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const auto& [cut, added] : {std::pair{&amounts.before[axis], &amounts.after[axis]},
                                     std::pair{&amounts.after[axis], &amounts.before[axis]}}) {
      if (*cut >= 0 - x.dim(axis) || *added <= 0) continue;
      *added = *added + *cut + x.dim(axis);
      *cut = Dim(0) - x.dim(axis);
    }
  }
  return surround(x, amounts, fill);
}

/// Where the difference in size is odd, the extra element is cut from the end, or added there.
Term center_crop_or_pad(const Call& call) {
  const Term x = call.input(0);
  const Dims wanted = call.required_list("shape");
  const std::optional<Dims> named = call.list("axes");
  const Axes axes = named ? resolve_axes(*named, x.rank()) : axis_range(0, x.rank());
  if (wanted.size() != axes.size() || std::ranges::any_of(wanted, [](Dim dim) { return dim < 0; }))
    refuse("shape must be {} sizes of 0 or more, not {}", axes.size(), to_string(sizes(wanted)));
  Pad amounts{Dims(x.rank(), 0), Dims(x.rank(), 0)};
  Dims dims = x.dims();
  for (size_t k = 0; k < axes.size(); ++k) {
    const Dim growth = wanted[k] - std::exchange(dims[axes[k]], wanted[k]);
    amounts.before[axes[k]] = growth / 2;
    amounts.after[axes[k]] = growth - growth / 2;
  }
  return reshape(surround(x, amounts, filled(call.builder(), x.dtype(), {}, 0)), dims);
}

}  // namespace

Operators slicing_operators() {
  // clang-format off
  return {
      {"Slice", 1, all_types,
       {"data", indices("starts").attribute_before(10), indices("ends").attribute_before(10),
        indices("axes").optional().attribute_before(10), indices("steps").optional().since(10)}, {},
       slice_ranges},
      {"Split", 2, all_types, {"input", indices("split").optional().attribute_before(13)},
       {"axis", since(18, "num_outputs")}, split},
      {"Concat", 4, all_types, {matching("inputs").variadic()}, {required("axis")}, concatenate},
      {"Pad", 2, all_types,
       {"data", indices("pads").attribute_before(11), matching("constant_value").optional().since(11),
        indices("axes").optional().since(18)}, {"mode", until(10, "value")}, pad},
      {"CenterCropPad", 18, all_types, {"input_data", indices("shape")}, {"axes"}, center_crop_or_pad},
  };
  // clang-format on
}

}  // namespace graphrun::ops
