// The comparison of a result with what it should be.
#pragma once

#include "core/tensor/tensor.h"

namespace graphrun::testing {

/// Fails the test at the first element that differs. The tolerances apply to finite floats only, and NaN
/// must match NaN.
void require_close(const Tensor& got, const Tensor& want, double relative, double absolute);

}  // namespace graphrun::testing
