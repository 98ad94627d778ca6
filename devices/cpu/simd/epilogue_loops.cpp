// These loops apply post-ops to results that were just stored. They give the same bits as map_loops.cpp.
#include "devices/cpu/simd/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/epilogue_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/epilogue-inl.h"
#include "devices/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using sums::Floats;
using sums::Part;

HWY_INLINE Floats relu(Floats x) { return math::at_least(x, 0); }
HWY_INLINE Floats add(Floats a, Floats b) { return a + b; }
HWY_INLINE Floats sub(Floats a, Floats b) { return a - b; }
HWY_INLINE Floats mul(Floats a, Floats b) { return a * b; }
HWY_INLINE Floats div(Floats a, Floats b) { return a / b; }
HWY_INLINE Floats max(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::IsNaN(a), a > b), a, b); }
HWY_INLINE Floats min(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::IsNaN(a), a < b), a, b); }

template <Floats (*Compute)(Floats)>
HWY_FLATTEN void unary(const Target& target, int64_t rows, int64_t columns) {
  if (target.row_stride == columns) columns *= std::exchange(rows, 1);
  const int64_t stride = target.row_stride;
  const int64_t whole = columns / sums::lanes;
  // One loop covers all the rows, or the function's constants would be set up for each.
  float* out = target.data;
  for (int64_t left = rows * whole, in_row = whole; left > 0; --left, out += sums::lanes) {
    Part{}.store(Compute(Part{}.load(out)), out);
    if (--in_row > 0) continue;
    in_row = whole;
    if (left > 1) out += stride - (whole * sums::lanes);
  }
  const Part rest{columns % sums::lanes};
  for (int64_t row = 0; rest.count > 0 && row < rows; ++row) {
    out = target.at(row, columns - rest.count).data;
    rest.store(Compute(rest.load(out)), out);
  }
}

template <Floats (*Compute)(Floats, Floats)>
HWY_FLATTEN void binary(const Target& target, const PostOp& op, int64_t rows, int64_t columns) {
  const float* other = target.operand(op.input, op.spread);
  const int64_t other_stride = op.spread == PostOp::Spread::whole ? target.epilogue->channels : 0;
  const bool scalar = op.spread == PostOp::Spread::scalar || (other_stride == 0 && columns == 1);
  if (target.row_stride == columns && (scalar || other_stride == columns)) columns *= std::exchange(rows, 1);
  const Floats repeated = math::all(*other);
  for (float* out = target.data; rows > 0; --rows, out += target.row_stride, other += other_stride) {
    sums::for_each_part(columns, [&](int64_t at, Part part) HWY_ATTR {
      part.store(Compute(part.load(out + at), scalar ? repeated : part.load(other + at)), out + at);
    });
  }
}

}  // namespace

void finish(const Target& target, std::span<const PostOp> ops, int64_t rows, int64_t columns) {
  for (const PostOp& op : ops) {
    switch (op.function) {
      case Function::add: binary<add>(target, op, rows, columns); break;
      case Function::sub: binary<sub>(target, op, rows, columns); break;
      case Function::mul: binary<mul>(target, op, rows, columns); break;
      case Function::div: binary<div>(target, op, rows, columns); break;
      case Function::max: binary<max>(target, op, rows, columns); break;
      case Function::min: binary<min>(target, op, rows, columns); break;
      case Function::relu: unary<relu>(target, rows, columns); break;
      case Function::tanh: unary<math::tanh>(target, rows, columns); break;
      case Function::sigmoid: unary<math::sigmoid>(target, rows, columns); break;
      case Function::gelu: unary<math::gelu>(target, rows, columns); break;
      case Function::gelu_tanh: unary<math::gelu_tanh>(target, rows, columns); break;
      case Function::silu: unary<math::silu>(target, rows, columns); break;
      case Function::hard_swish: unary<math::hard_swish>(target, rows, columns); break;
      default: GRAPHRUN_UNREACHABLE();
    }
  }
}

FinishLoop find_finish_loop() { return finish; }

}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_finish_loop);

FinishLoop finish_loop() { return HWY_DYNAMIC_DISPATCH(find_finish_loop)(); }

}  // namespace graphrun::cpu
#endif
