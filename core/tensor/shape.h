// Concrete shapes, and strides over them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace graphrun {

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;  ///< Strides count elements: 0 repeats one, and a negative runs back.
using Axes = std::vector<int>;

inline constexpr int max_rank = 32;

/// Refuses a negative size, and a shape whose bytes could overflow 64 bits.
int64_t element_count(std::span<const int64_t> shape);

/// Returns strides that leave no gaps, with the last axis varying fastest.
Strides row_major_strides(std::span<const int64_t> shape);

/// Whether `strides` visit the same elements in the same order as row_major_strides(shape).
bool is_row_major(std::span<const int64_t> shape, std::span<const int64_t> strides);

/// Formats a shape as "[2,3]".
std::string to_string(std::span<const int64_t> shape);

}  // namespace graphrun
