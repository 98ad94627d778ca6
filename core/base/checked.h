// This arithmetic refuses to overflow, so it suits sizes that come from users' files.
#pragma once

#include <cstdint>

#include "core/base/error.h"

namespace graphrun {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) refuse("a size is too large: {} + {} overflows 64 bits", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) refuse("a size is too large: {} * {} overflows 64 bits", a, b);
  return product;
}

/// The caller must give a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace graphrun
