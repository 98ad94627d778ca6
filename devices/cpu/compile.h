// Chooses and builds the CPU's kernel for a primitive. The simulated GPU runs the same kernels.
#pragma once

#include <memory>

#include "core/device/kernel.h"
#include "devices/cpu/weight_store.h"

namespace graphrun::cpu {

/// The kernel keeps no reference to `loader`, only shared ownership of the weights that it packed.
std::unique_ptr<Kernel> compile(const KernelRequest& request, const Loader& loader);

}  // namespace graphrun::cpu
