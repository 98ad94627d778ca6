// Chooses and builds the CPU's kernel for a primitive. The simulated GPU runs the same kernels.
#pragma once

#include <memory>

#include "core/device/kernel.h"

namespace graphrun::cpu {

/// `parallel` speeds up the packing of weights; the kernel does not keep it.
std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel);

}  // namespace graphrun::cpu
