// Counter-based random numbers: an element's value depends only on the key, the draw and its index,
// so every device and every thread count gives the same tensor.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor/tensor.h"

namespace graphrun {

enum class Distribution : uint8_t {
  uniform,  ///< [0, 1), in steps of 2^-24
  normal,   ///< mean 0, deviation 1
};

/// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t key);

/// Writes the elements from `first` on of the tensor that `key` and `draw` name.
void fill_random(Distribution distribution, uint64_t key, uint64_t draw, int64_t first, std::span<float> out);

/// Draw 0 of `key`, times `scale`, converted as by Cast.
Tensor random_tensor(Distribution distribution, DType dtype, Shape shape, uint64_t key, double scale = 1);

}  // namespace graphrun
