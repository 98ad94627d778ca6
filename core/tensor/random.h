// Counter-based random numbers: an element's value depends only on the key, the draw and its index,
// so every device and every thread count gives the same tensor.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor/tensor.h"

namespace graphrun {

enum class Distribution : uint8_t {
  uniform,  ///< Values lie in [0, 1), and are multiples of 2^-24.
  normal,   ///< Values have mean 0 and standard deviation 1.
};

/// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t key);

/// Fills `out` with the elements, from index `first` on, of the tensor that `key` and `draw` identify.
void fill_random(Distribution distribution, uint64_t key, uint64_t draw, int64_t first, std::span<float> out);

/// Returns draw 0 of `key`, multiplied by `scale` and converted to `dtype` as by Cast.
Tensor random_tensor(Distribution distribution, DType dtype, Shape shape, uint64_t key, double scale = 1);

}  // namespace graphrun
