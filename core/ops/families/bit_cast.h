// BitCast, for the operators that read numbers out of bytes.
#pragma once

#include "core/ops/term.h"

namespace graphrun::ops {

/// Returns the bits of `x` as another type. Refuses a type of another size.
Term reinterpret(Term x, DType dtype);

}  // namespace graphrun::ops
