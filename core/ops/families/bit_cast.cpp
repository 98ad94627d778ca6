// BitCast, which gives the same bits another type.
#include "core/ops/families/bit_cast.h"

#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

Term bit_cast(const Call& call) { return reinterpret(call.input(0), call.dtype("to")); }

}  // namespace

Term reinterpret(Term x, DType dtype) {
  if (size_of(dtype) != size_of(x.dtype()) || is_nibble(dtype))
    refuse("{} and {} differ in size; convert with Cast", name_of(x.dtype()), name_of(dtype));
  if (dtype == x.dtype() || (!is_float(dtype) && !is_float(x.dtype()))) return cast(x, dtype);
  return emit(Map{Function::bit_cast, dtype}, {x});
}

Operators bit_cast_operators() { return {{"BitCast", 26, all_types, {"input"}, {required("to")}, bit_cast}}; }

}  // namespace graphrun::ops
