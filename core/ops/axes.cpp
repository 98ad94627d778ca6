#include "core/ops/axes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/ops/blocks.h"

namespace graphrun::ops {

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    refuse("axis {} is out of range for {}", axis, count_of(rank, "dimension"));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(std::span<const Dim> axes, int rank) {
  Axes resolved;
  for (const Dim& given : axes) {
    const int axis = resolve_axis(given.size(), rank);
    if (std::ranges::count(resolved, axis) > 0)
      refuse("{} names axis {} twice", to_string(sizes(axes)), axis);
    resolved.push_back(axis);
  }
  return resolved;
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Dims join(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

void require_rank(Term x, int rank, std::string_view what) {
  if (x.rank() == rank) return;
  refuse("{} must have {}, but the shape is {}", what, count_of(rank, "dimension"), to_string(x.shape()));
}

void require_least_rank(Term x, int rank, std::string_view what) {
  if (x.rank() >= rank) return;
  refuse("{} must have at least {}, but the shape is {}", what, count_of(rank, "dimension"),
         to_string(x.shape()));
}

void require_shape(Term x, const Dims& dims, std::string_view what) {
  if (coincide(x.type().dims, dims)) return;
  refuse("{} must have the shape {}, not {}", what, to_string(sizes(dims)), to_string(x.shape()));
}

Term as_scalar(Term x, std::string_view what) {
  if (x.type().count() != 1) refuse("{} must be one number, but the shape is {}", what, to_string(x.shape()));
  return reshape(x, {});
}

Dim divide_evenly(Dim size, Dim parts, std::string_view what) {
  if (parts < 1 || !coincide(size % parts, 0))
    refuse("the {}, {}, is not a multiple of {}", what, size.size(), parts.size());
  return size / parts;
}

Term reshape(Term x, Dims dims) { return {x.builder(), x.builder().reshape(x.id(), std::move(dims))}; }

Term unsqueeze(Term x, int axis) {
  return reshape(x, join(join(x.dims(0, axis), {1}), x.dims(axis, x.rank())));
}

Term squeeze(Term x, const Axes& axes) {
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      dims.push_back(x.dim(axis));
    } else if (!same_size(x.dim(axis), 1)) {
      refuse("cannot squeeze axis {} of {}: its size is not 1", axis, to_string(x.shape()));
    }
  }
  return reshape(x, std::move(dims));
}

Term merge_axes(Term x, int first, int end) {
  return reshape(x, join(join(x.dims(0, first), {product(x.dims(first, end))}), x.dims(end, x.rank())));
}

Term split_axis(Term x, int axis, const Dims& parts) {
  return reshape(x, join(join(x.dims(0, axis), parts), x.dims(axis + 1, x.rank())));
}

Term align(Term x, int axis, int rank) { return reshape(x, join(x.dims(), Dims(rank - axis - x.rank(), 1))); }

Term transpose(Term x, Axes permutation) {
  return permutation == axis_range(0, x.rank()) ? x : emit(View{Transpose{std::move(permutation)}}, {x});
}

Term swap_axes(Term x, int a, int b) {
  Axes permutation = axis_range(0, x.rank());
  std::swap(permutation[a], permutation[b]);
  return transpose(x, std::move(permutation));
}

Term move_axis(Term x, int from, int to) {
  Axes permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, std::move(permutation));
}

Slice whole(Term x) { return {.starts = Dims(x.rank(), 0), .steps = Shape(x.rank(), 1), .dims = x.dims()}; }

Term slice(Term x, Slice how) {
  const Slice all = whole(x);
  if (how.starts == all.starts && how.steps == all.steps && how.dims == all.dims) return x;
  return emit(View{std::move(how)}, {x});
}

Term slice_axis(Term x, int axis, Dim start, Dim count) {
  Slice how = whole(x);
  how.starts[axis] = start;
  how.dims[axis] = count;
  return slice(x, std::move(how));
}

Term flip(Term x, int axis) {
  if (x.dim(axis) == 1 || same_size(x.dim(axis), 0)) return x;
  Slice how = whole(x);
  how.starts[axis] = x.dim(axis) - 1;
  how.steps[axis] = -1;
  return slice(x, std::move(how));
}

Term pick(Term x, int axis, Dim index) { return squeeze(slice_axis(x, axis, index, 1), {axis}); }

Term take(Term x, int axis, Term indices) { return emit(Gather{axis}, {x, indices}); }

Term concat(const Terms& parts, int axis) { return parts.size() == 1 ? parts[0] : emit(Concat{axis}, parts); }

Terms split_into(Term x, int axis, const Dims& lengths) {
  check_parts(std::ssize(lengths));
  Dims starts = {0};
  for (const Dim& length : lengths) starts.push_back(starts.back() + length);
  if (!std::ranges::is_sorted(starts, std::less()) || !same_size(starts.back(), x.dim(axis))) {
    refuse("cannot split axis {} of {} into the sizes {}", axis, to_string(x.shape()),
           to_string(sizes(lengths)));
  }
  Terms parts;
  for (size_t k = 0; k < lengths.size(); ++k) parts.push_back(slice_axis(x, axis, starts[k], lengths[k]));
  return parts;
}

void check_parts(int64_t count) {
  if (count > limits::parts)
    refuse("cannot split into {} parts; the limit is {}", count, format_count(limits::parts));
}

Term crop(Term x, Pad& amounts) {
  const auto cut = [](Dim& amount) { return amount < 0 ? Dim(0) - std::exchange(amount, 0) : Dim(0); };
  Slice how = whole(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    how.starts[axis] = cut(amounts.before[axis]);
    how.dims[axis] = x.dim(axis) - how.starts[axis] - cut(amounts.after[axis]);
    if (how.dims[axis] < 0) refuse("the pads remove more than axis {} of {} has", axis, to_string(x.shape()));
  }
  return slice(x, how);
}

Term surround(Term x, Pad amounts, Term fill) {
  const Term kept = crop(x, amounts);
  const Dims none(x.rank(), 0);
  return amounts.before == none && amounts.after == none ? kept : emit(std::move(amounts), {kept, fill});
}

Term fit_axis(Term x, int axis, Dim size, double fill) {
  if (size <= x.dim(axis)) return slice_axis(x, axis, 0, size);
  Pad amounts{Dims(x.rank(), 0), Dims(x.rank(), 0)};
  amounts.after[axis] = size - x.dim(axis);
  const Term padded = surround(x, std::move(amounts), filled(x.builder(), x.dtype(), {}, fill));
  return split_axis(padded, axis, {size});
}

Term iota(Builder& builder, Dim count) { return {builder, builder.emit(Iota{{count}}, {})}; }

Term positions_along(Builder& builder, const Dims& dims, int axis) {
  return align(iota(builder, dims[axis]), axis, static_cast<int>(dims.size()));
}

Term checked_index(Term index, Dim size) {
  return map(Function::wrap_index, {cast(index, DType::int64), size});
}

Term is_inside(Term index, Dim size) { return less_equal(0, index) & less(index, size); }

Term reduce(Combiner combiner, Term x, Axes axes) {
  std::ranges::sort(axes);
  // Each run of adjacent axes gets one Reduce, innermost first.
  while (!axes.empty()) {
    const int end = axes.back() + 1;
    int first = end;
    for (; !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    if (product(x.dims(first, end)) != 1) x = emit(Reduce{combiner, first, end}, {x});
  }
  return x;
}

namespace {

/// Returns the mean of 64-bit integers, rounded toward 0. Their sum may overflow, but the sums of their
/// quotients and remainders by the count do not.
Term mean_of_wide_integers(Term x, const Axes& axes, Dim count) {
  const Term remainders = reduce(Combiner::sum, map(Function::rem, {x, count}), axes);
  const Term whole = reduce(Combiner::sum, x / count, axes) + remainders / count;
  if (x.dtype() == DType::uint64) return whole;
  const auto sign = [](Term number) { return map(Function::sign, {number}); };
  const Term rest = sign(map(Function::rem, {remainders, count}));
  return where(less(rest * sign(whole), 0), whole + rest, whole);
}

Term mean_of_floats(Term x, const Axes& axes, Dim count) {
  const auto [first, last] = std::ranges::minmax(axes);
  if (last - first < std::ssize(axes)) return emit(Reduce{Combiner::sum, first, last + 1, true}, {x});
  return cast(reduce(Combiner::sum, cast(x, DType::float64), axes) / count, x.dtype());
}

}  // namespace

Term mean(Term x, const Axes& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  if (count == 1) return x;
  if (is_integer(x.dtype())) {
    if (size_of(x.dtype()) == 8) return mean_of_wide_integers(x, axes, count);
    return cast(reduce(Combiner::sum, cast(x, DType::int64), axes) / count, x.dtype());
  }
  const Term estimate = mean_of_floats(x, axes, count);
  if (x.dtype() != DType::float64) return estimate;
  // No wider type can hold the sum, so a second pass finds what its rounding missed. That helps only if the
  // differences are exact, as they are for numbers within a factor of 2 of their mean.
  const Term differences = x - estimate;
  const Term close = less(reduce(Combiner::max, abs(differences), axes), abs(estimate) * 0.5);
  return estimate + where(close, mean_of_floats(differences, axes, count), 0);
}

namespace {

Terms with_common_batch(Term a, Term b) {
  // One matrix on the right serves a whole batch without being broadcast.
  if (b.rank() == 2) return {a, b};
  const Dims batch = common_dims(a.dims(0, a.rank() - 2), b.dims(0, b.rank() - 2));
  const auto batched = [&](Term x) { return broadcast(x, join(batch, x.dims(x.rank() - 2, x.rank()))); };
  return {batched(a), batched(b)};
}

}  // namespace

Term batched_matmul(Term a, Term b) {
  const std::optional<Term> from_codes = b.rank() == 2 ? multiply_by_noted_blocks(a, b) : std::nullopt;
  return from_codes ? *from_codes : emit(MatMul{}, with_common_batch(a, b));
}

Term batched_matmul(Term a, Term b, Term a_zero, Term b_zero) {
  const Terms factors = with_common_batch(a, b);
  return emit(MatMul{.quantized = true}, {factors[0], factors[1], a_zero, b_zero});
}

}  // namespace graphrun::ops
