// The two 16-bit floating-point formats. They only store; arithmetic is done in float.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace graphrun {

/// IEEE binary16. Conversion rounds to nearest, ties to even.
struct Float16 {
  uint16_t bits;

  Float16() = default;

  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude >= 0x47800000U) {  // 65536 and up, or NaN
      result = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {  // Denormal: the last place of 0.5f is 2^-24, so adding it rounds.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<uint16_t>(result | ((word >> 16U) & 0x8000U));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t word = (magnitude << 13U) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    if (magnitude < 0x400U) word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16U));
  }
};

/// The upper half of a float. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>((nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16U) & 1U)) >> 16U);
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }
};

template <typename T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type in which arithmetic on T is done.
template <typename T>
using Widened = std::conditional_t<Half<T>, float, T>;

}  // namespace graphrun
