#include "core/ops/axes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/text.h"

namespace graphrun::ops {

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    refuse("axis {} is out of range for {}", axis, count_of(rank, "dimension"));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(std::span<const Dim> axes, int rank) {
  Axes resolved;
  for (const Dim& given : axes) {
    const int axis = resolve_axis(given.size, rank);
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
  if (x.shape() == sizes(dims)) return;
  refuse("{} must have the shape {}, not {}", what, to_string(sizes(dims)), to_string(x.shape()));
}

Term as_scalar(Term x, std::string_view what) {
  if (x.type().count() != 1) refuse("{} must be one number, but the shape is {}", what, to_string(x.shape()));
  return reshape(x, {});
}

Term reshape(Term x, Dims dims) { return {x.builder(), x.builder().reshape(x.id(), std::move(dims))}; }

Term squeeze(Term x, const Axes& axes) {
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      dims.push_back(x.dim(axis));
    } else if (x.dim(axis).size != 1) {
      refuse("cannot squeeze axis {} of {}: its size is not 1", axis, to_string(x.shape()));
    }
  }
  return reshape(x, std::move(dims));
}

Term merge_axes(Term x, int first, int end) {
  return reshape(x, join(join(x.dims(0, first), {product(x.dims(first, end))}), x.dims(end, x.rank())));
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

Term iota(Builder& builder, Dim count) { return {builder, builder.emit(Iota{{count}}, {})}; }

Term reduce(Combiner combiner, Term x, Axes axes) {
  std::ranges::sort(axes);
  // One Reduce for each run of adjacent axes, innermost first.
  while (!axes.empty()) {
    const int end = axes.back() + 1;
    int first = end;
    for (; !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    if (product(x.dims(first, end)) != 1) x = emit(Reduce{combiner, first, end}, {x});
  }
  return x;
}

Term mean(Term x, const Axes& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return count == 1 ? x : reduce(Combiner::sum, x, axes) / count;
}

}  // namespace graphrun::ops
