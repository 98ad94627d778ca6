// The lines of small row-major planes would leave most of a vector empty. So a group of planes at a time is
// transposed in the cache, and becomes the channels of one channels-last image.
#pragma once

#include "devices/cpu/kernels.h"

namespace graphrun::cpu {

/// Returns whether the only input and the only output are row-major [N, C, ...], with many small planes.
bool has_small_planes(const KernelRequest& request);

/// `compile` makes the kernel for one group. It must treat all the channels alike, and each by itself.
KernelPointer with_planes_as_channels(const KernelRequest& request,
                                      FunctionRef<KernelPointer(const KernelRequest& group)> compile);

}  // namespace graphrun::cpu
