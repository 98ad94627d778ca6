// What Cast means, for one element.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/tensor/half.h"

namespace graphrun {

/// Integers wrap. A float is truncated; NaN becomes 0. ONNX leaves floats beyond the target's range
/// undefined: here they saturate for int32 and int64, and other integers wrap from one of those two.
template <typename To, typename From>
inline To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (Half<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (Half<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (!std::is_floating_point_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (sizeof(To) < 4) {
    return static_cast<To>(convert<int32_t>(value));
  } else if constexpr (std::is_unsigned_v<To>) {
    const bool above_int64 = value >= From(0x1p63) && value < From(0x1p64);
    return static_cast<To>(above_int64 ? static_cast<uint64_t>(value) : convert<int64_t>(value));
  } else {
    constexpr auto lowest = static_cast<From>(std::numeric_limits<To>::min());
    if (value >= -lowest) return std::numeric_limits<To>::max();
    if (value >= lowest) return static_cast<To>(value);
    return value < lowest ? std::numeric_limits<To>::min() : To{0};
  }
}

}  // namespace graphrun
