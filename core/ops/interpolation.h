// The filters with which images are read between their pixels.
#pragma once

#include "core/ops/term.h"

namespace graphrun::ops {

/// Returns the weight of a pixel at `distance`, which must not be negative.
inline Term linear_weight(Term distance) { return max(1 - distance, 0); }

/// Returns a pixel's weight in Keys's cubic convolution, whose slope at a distance of 1 is `a`.
inline Term cubic_weight(Term distance, double a) {
  const Term near = affine(distance, a + 2, -(a + 3)) * distance * distance + 1;
  const Term far = (affine(distance, a, -5 * a) * distance + 8 * a) * distance - 4 * a;
  return where(less_equal(distance, 1), near, where(less(distance, 2), far, 0));
}

/// Converts `x` to a type that it can be interpolated in. saturate() converts the result back.
inline Term as_real(Term x) {
  if (is_float(x.dtype())) return widen(x);
  return cast(x, size_of(x.dtype()) < 4 ? DType::float32 : DType::float64);
}

}  // namespace graphrun::ops
