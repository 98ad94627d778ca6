// A batch of kernels, launched one by one the first time and from then on as a CUDA graph.
#pragma once

#include "devices/cuda/gpu.h"

namespace graphrun::cuda {

std::unique_ptr<Batch> make_batch(Gpu& gpu, std::span<const Launch> launches);

}  // namespace graphrun::cuda
