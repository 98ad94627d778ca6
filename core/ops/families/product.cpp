// Matrix products.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// Both have at least two axes. One matrix on the right serves a whole batch without being broadcast.
Term batched_product(Term a, Term b) {
  if (b.rank() == 2) return emit(MatMul{}, {a, b});
  const Dims batch = common_dims(a.dims(0, a.rank() - 2), b.dims(0, b.rank() - 2));
  const auto batched = [&](Term x) { return broadcast(x, join(batch, x.dims(x.rank() - 2, x.rank()))); };
  return emit(MatMul{}, {batched(a), batched(b)});
}

/// A vector is a row on the left and a column on the right, and the result loses that axis again.
Term matmul(const Call& call) {
  const Term a = call.input(0);
  const Term b = call.input(1);
  require_least_rank(a, 1, "A");
  require_least_rank(b, 1, "B");
  const Term left = a.rank() == 1 ? reshape(a, {1, a.dim(0)}) : a;
  const Term result = batched_product(left, b.rank() == 1 ? reshape(b, {b.dim(0), 1}) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

Term gemm(const Call& call) {
  const auto operand = [&](size_t position, std::string_view name, std::string_view transposed) {
    require_rank(call.input(position), 2, name);
    return call.flag(transposed) ? swap_axes(call.input(position), 0, 1) : call.input(position);
  };
  const Term result = emit(MatMul{}, {operand(0, "A", "transA"), operand(1, "B", "transB")});
  const Term scaled = affine(result, call.real("alpha", 1));
  const std::optional<Term> c = call.optional_input(2);
  const double beta = call.real("beta", 1);
  return c && beta != 0 ? scaled + broadcast(affine(*c, beta), result.dims()) : scaled;
}

}  // namespace

Operators product_operators() {
  constexpr DTypes types = float_types | index_types | DType::uint32 | DType::uint64;
  // clang-format off
  return {
      {"MatMul", 1, types, {"A", "B"}, {}, matmul, Work::product},
      {"Gemm", 7, types, {"A", "B", matching("C").optional()}, {"alpha", "beta", "transA", "transB"}, gemm,
       Work::product},
  };
  // clang-format on
}

}  // namespace graphrun::ops
