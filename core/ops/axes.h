// Terms rearranged and reduced along their axes. Nothing here emits a primitive that would do nothing.
#pragma once

#include <span>
#include <string_view>

#include "core/ops/term.h"

namespace graphrun::ops {

/// Returns the axis in [0, rank). A negative axis counts from the end; one out of range is refused.
int resolve_axis(int64_t axis, int rank);

/// Resolves each axis, in the order given. Refuses an axis that is named twice.
Axes resolve_axes(std::span<const Dim> axes, int rank);

/// Returns first, first + 1, ..., end - 1.
Axes axis_range(int first, int end);

/// Returns the permutation that undoes `order`.
Axes inverse_of(const Axes& order);

/// Returns `a` followed by `b`.
Dims join(Dims a, const Dims& b);

/// These refuse a term of another rank or shape, and call it `what` in the message.
void require_rank(Term x, int rank, std::string_view what);
void require_least_rank(Term x, int rank, std::string_view what);
void require_shape(Term x, const Dims& dims, std::string_view what);

/// Reshapes a term of one element to have no axes. Refuses any other term.
Term as_scalar(Term x, std::string_view what);

/// Returns size / parts. Refuses a remainder, and calls the size `what` in the message.
Dim divide_evenly(Dim size, Dim parts, std::string_view what);

Term reshape(Term x, Dims dims);
Term unsqueeze(Term x, int axis);
Term squeeze(Term x, const Axes& axes);

/// Merges the axes [first, end) into one.
Term merge_axes(Term x, int first, int end);

/// Splits one axis into several, of the sizes `parts`.
Term split_axis(Term x, int axis, const Dims& parts);

/// Appends axes of size 1 to `x`, so that its first axis broadcasts against `axis` of a tensor of `rank`.
Term align(Term x, int axis, int rank);

Term transpose(Term x, Axes permutation);
Term swap_axes(Term x, int a, int b);
Term move_axis(Term x, int from, int to);

/// Returns the Slice that takes all of `x`, for the caller to narrow.
Slice whole(Term x);
Term slice(Term x, Slice how);
Term slice_axis(Term x, int axis, Dim start, Dim count);

Term flip(Term x, int axis);

/// Returns entry `index` of an axis, without that axis.
Term pick(Term x, int axis, Dim index);

/// Picks the entry for each of `indices`, whose axes take the place of `axis`.
Term take(Term x, int axis, Term indices);

Term concat(const Terms& parts, int axis);
/// Undoes concat(). Refuses lengths that do not add up to the axis.
Terms split_into(Term x, int axis, const Dims& lengths);
/// Refuses more than limits::parts parts. Call it before anything is made for each part.
void check_parts(int64_t count);

/// Cuts off what the negative amounts ask for, and leaves them 0.
Term crop(Term x, Pad& amounts);

/// Surrounds `x` with the scalar `fill`, and crops it where an amount is negative.
Term surround(Term x, Pad amounts, Term fill);

/// Cuts one axis to `size`, or extends it with `fill`, at its end.
Term fit_axis(Term x, int axis, Dim size, double fill = 0);

/// Returns 0, 1, ..., count - 1, as int64.
Term iota(Builder& builder, Dim count);

/// Returns the position of each element along `axis`, ready to broadcast against a tensor of these dims.
Term positions_along(Builder& builder, const Dims& dims, int axis);

/// Resolves an index that may count from the end to an int64 in [0, size). The run fails if it is outside.
Term checked_index(Term index, Dim size);

/// Tests whether each index is in [0, size).
Term is_inside(Term index, Dim size);

/// The reduced axes stay, with size 1.
Term reduce(Combiner combiner, Term x, Axes axes);

/// The reduced axes stay, with size 1. The mean of equal numbers is exactly that number, and a sum of
/// integers or of float32 numbers never overflows on the way. The mean of integers is rounded toward 0.
Term mean(Term x, const Axes& axes);

/// Multiplies matrices, whose leading axes broadcast.
Term batched_matmul(Term a, Term b);

/// Like batched_matmul(), but the product is quantised. The zero points are as core/ir/primitive.h says.
Term batched_matmul(Term a, Term b, Term a_zero, Term b_zero);

}  // namespace graphrun::ops
