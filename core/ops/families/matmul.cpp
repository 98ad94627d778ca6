// Matrix multiplications and determinants.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// A vector is a row on the left and a column on the right, and the result loses that axis again.
Term matmul(const Call& call) {
  const Term a = call.input(0);
  const Term b = call.input(1);
  require_least_rank(a, 1, "A");
  require_least_rank(b, 1, "B");
  // The primitive's own refusal would show a vector as a matrix.
  const Dim from_a = a.dim(a.rank() - 1);
  const Dim from_b = b.dim(std::max(b.rank() - 2, 0));
  if (std::min(a.rank(), b.rank()) == 1 && !coincide(from_a, from_b)) {
    refuse("cannot multiply {} by {}: {} is not {}", to_string(a.shape()), to_string(b.shape()),
           from_a.size(), from_b.size());
  }
  const Term left = a.rank() == 1 ? reshape(a, {1, a.dim(0)}) : a;
  const Term result = batched_matmul(left, b.rank() == 1 ? reshape(b, {b.dim(0), 1}) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

/// From opset 29 on, A may be a vector or a batch of matrices.
Term gemm(const Call& call) {
  Term a = call.input(0);
  if (call.opset() < 29) require_rank(a, 2, "A");
  require_least_rank(a, 1, "A");
  require_rank(call.input(1), 2, "B");
  if (call.flag("transA") && a.rank() > 1) a = swap_axes(a, a.rank() - 2, a.rank() - 1);
  const Term b = call.flag("transB") ? swap_axes(call.input(1), 0, 1) : call.input(1);
  const Term result = a.rank() > 1 ? batched_matmul(a, b) : squeeze(batched_matmul(unsqueeze(a, 0), b), {0});
  const Term scaled = affine(result, call.real("alpha", 1));
  const std::optional<Term> c = call.optional_input(2);
  const double beta = call.real("beta", 1);
  return c && beta != 0 ? scaled + broadcast(affine(*c, beta), result.dims()) : scaled;
}

/// Multiplies each row of the input by the matrices of the groups that it selects.
Term grouped_matmul(const Call& call) {
  const Term x = call.input(0);
  require_rank(x, 2, "the input");
  require_rank(call.input(1), 3, "the weights");
  require_rank(call.input(2), 2, "group_indices");
  const Term weights = call.flag("transB") ? swap_axes(call.input(1), 1, 2) : call.input(1);
  const Dim groups = weights.dim(0);
  require_shape(weights, {groups, x.dim(1), weights.dim(2)}, "the weights, after transB,");
  require_shape(call.input(2), {x.dim(0), call.input(2).dim(1)}, "group_indices");
  // A negative index does not count from the end here. It is checked against a size of 0, so the run fails.
  const Term given = cast(call.input(2), DType::int64);
  const Term group = map(Function::wrap_index, {given, cast(less_equal(0, given), DType::int64) * groups});

  const Term y = [&] {
    // A few rows gather their own matrices. Many go through every group, and keep the results they want.
    if (group.type().count() < groups.size())
      return squeeze(batched_matmul(reshape(x, {x.dim(0), 1, 1, x.dim(1)}), take(weights, 0, group)), {2});
    const Term all = merge_axes(batched_matmul(x, weights), 0, 2);
    const Term row = positions_along(call.builder(), group.dims(), 0);
    return take(all, 0, group * x.dim(0) + row);
  }();
  const std::optional<Term> bias = call.optional_input(3);
  if (!bias) return y;
  require_shape(*bias, {groups, weights.dim(2)}, "the bias");
  return y + take(*bias, 0, group);
}

Term determinant(const Call& call) {
  const Term x = call.input(0);
  require_least_rank(x, 2, "the input");
  const Dims batch = x.dims(0, x.rank() - 2);
  const Dim n = x.dim(x.rank() - 1);
  require_shape(x, join(batch, {n, n}), "the input, which holds square matrices,");
  return emit(Determinant{}, {x});
}

}  // namespace

Operators matmul_operators() {
  constexpr DTypes types = float_types | index_types | DType::uint32 | DType::uint64;
  // clang-format off
  return {
      {"MatMul", 1, types, {"A", "B"}, {}, matmul, Work::product},
      {"Gemm", 7, types, {"A", "B", matching("C").optional()}, {"alpha", "beta", "transA", "transB"}, gemm,
       Work::product},
      {"GroupedMatMul", 29, float_types,
       {"input", "weights", indices("group_indices"), matching("bias").optional()}, {"transB"},
       grouped_matmul, Work::product},
      {"Det", 11, float_types, {"X"}, {}, determinant, Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
