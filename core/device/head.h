// Takes apart a cluster that has a head, for a device whose libraries compute the product and some of what
// follows it.
#pragma once

#include <optional>

#include "core/device/kernel.h"

namespace graphrun {

/// The axis of the head's result that holds a MatMul's columns or a Conv's filters.
int channel_axis(const Fused& fused);

/// The head's result, with its channels innermost.
Operand product_of(const Fused& fused, DType dtype);

bool reads_input(const Step& step, int input);

/// The step that takes `step`, if nothing else does and it does so once.
std::optional<int> only_user(const Fused& fused, int step);

/// The cluster that is left once the value of the step `done` can be loaded from `input`.
Fused rest_of(const Fused& fused, int done, int input);

}  // namespace graphrun
