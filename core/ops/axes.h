// Terms rearranged and reduced along their axes. Nothing here emits a primitive that would do nothing.
#pragma once

#include <span>
#include <string_view>

#include "core/ops/term.h"

namespace graphrun::ops {

/// In [0, rank). A negative axis counts from the end; one out of range is refused.
int resolve_axis(int64_t axis, int rank);

/// The same for each, in the order given. Refuses an axis that is named twice.
Axes resolve_axes(std::span<const Dim> axes, int rank);

/// first, first + 1, ..., end - 1.
Axes axis_range(int first, int end);

/// `a`, then `b`.
Dims join(Dims a, const Dims& b);

/// Refuse a term of another form, calling it `what`.
void require_rank(Term x, int rank, std::string_view what);
void require_least_rank(Term x, int rank, std::string_view what);
void require_shape(Term x, const Dims& dims, std::string_view what);

/// A term of one element, with no axes. Refuses any other.
Term as_scalar(Term x, std::string_view what);

/// size / parts. Refuses a remainder, calling the size `what`.
Dim divide_evenly(Dim size, Dim parts, std::string_view what);

Term reshape(Term x, Dims dims);
Term unsqueeze(Term x, int axis);
Term squeeze(Term x, const Axes& axes);

/// The axes [first, end) as one.
Term merge_axes(Term x, int first, int end);

/// One axis as several.
Term split_axis(Term x, int axis, const Dims& parts);

/// `x` with trailing axes of size 1, so that its first axis meets `axis` of a tensor of rank `rank`.
Term align(Term x, int axis, int rank);

Term transpose(Term x, Axes permutation);
Term swap_axes(Term x, int a, int b);
Term move_axis(Term x, int from, int to);

/// The Slice that takes all of `x`, to be narrowed.
Slice whole(Term x);
Term slice(Term x, Slice how);
Term slice_axis(Term x, int axis, Dim start, Dim count);

Term flip(Term x, int axis);

/// Entry `index` of an axis, without that axis.
Term pick(Term x, int axis, Dim index);

/// The same for each of `indices`, whose axes take the place of `axis`.
Term take(Term x, int axis, Term indices);

Term concat(const Terms& parts, int axis);
/// Its inverse. Refuses lengths that do not make up the axis.
Terms split_into(Term x, int axis, const Dims& lengths);
/// Refuses more parts than the limit, before anything is made for each.
void check_parts(int64_t count);

/// Cuts off what the negative amounts ask for, and leaves them 0.
Term crop(Term x, Pad& amounts);

/// Surrounds `x` with the scalar `fill`, and crops it where an amount is negative.
Term surround(Term x, Pad amounts, Term fill);

/// One axis cut, or extended by `fill`, at its end.
Term fit_axis(Term x, int axis, Dim size, double fill = 0);

/// 0, 1, ..., count - 1, as int64.
Term iota(Builder& builder, Dim count);

/// The position of each element along `axis`, ready to broadcast against a tensor of these dims.
Term positions_along(Builder& builder, const Dims& dims, int axis);

/// An index that may count from the end, as an int64 in [0, size). The run fails if it is out of range.
Term checked_index(Term index, Dim size);

/// Whether each index is in [0, size).
Term is_inside(Term index, Dim size);

/// The reduced axes stay, with size 1.
Term reduce(Combiner combiner, Term x, Axes axes);

/// The axes stay here too. The mean of equal numbers is exactly that number, and a sum of integers or of
/// float32 numbers never overflows on the way. The mean of integers is rounded toward 0.
Term mean(Term x, const Axes& axes);

/// The product of two batches of matrices, whose leading axes broadcast.
Term matrix_product(Term a, Term b);

/// Whether `x` has enough channels to be resampled with them innermost. Whole pixels then move at a time, and
/// the convolutions around it want that order.
bool is_feature_map(Term x);

}  // namespace graphrun::ops
