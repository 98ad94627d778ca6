// The scalar functions that element-wise work is made of, listed once. scalar_math.h defines them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/tensor/dtype.h"

namespace graphrun {

/// How a function's result type follows from its arguments, which all have one type.
enum class ResultRule : uint8_t {
  same,
  boolean,
  chosen,  ///< The result may have any type, which the Map specifies.
  second,  ///< The first argument is a bool, and the result has the type of the others.
};

inline constexpr DTypes bit_types = integer_types | DType::boolean;
inline constexpr DTypes negatable_types = signed_types | float_types;

// X(name, arity, argument types, result rule, cost in additions)
#define GRAPHRUN_FUNCTIONS(X)                                                               \
  X(cast, 1, all_types, chosen, 1)                                                          \
  X(bit_cast, 1, number_types, chosen, 1) /* to a number of the same size */                \
  X(neg, 1, number_types, same, 1)                                                          \
  X(abs, 1, number_types, same, 1)                                                          \
  X(sign, 1, number_types, same, 2)                                                         \
  X(relu, 1, negatable_types, same, 1)                                                      \
  X(floor, 1, float_types, same, 1)                                                         \
  X(ceil, 1, float_types, same, 1)                                                          \
  X(round, 1, float_types, same, 1) /* ties to even */                                      \
  X(sqrt, 1, float_types, same, 6)                                                          \
  X(exp, 1, float_types, same, 12)                                                          \
  X(expm1, 1, float_types, same, 14)                                                        \
  X(log, 1, float_types, same, 14)                                                          \
  X(tanh, 1, float_types, same, 14)                                                         \
  X(sigmoid, 1, float_types, same, 16)                                                      \
  X(erf, 1, float_types, same, 18)                                                          \
  X(gelu, 1, float_types, same, 20)                                                         \
  X(gelu_tanh, 1, float_types, same, 20)                                                    \
  X(silu, 1, float_types, same, 17)                                                         \
  X(hard_swish, 1, float_types, same, 4)                                                    \
  X(softplus, 1, float_types, same, 30)                                                     \
  X(sin, 1, float_types, same, 14)                                                          \
  X(cos, 1, float_types, same, 14)                                                          \
  X(tan, 1, float_types, same, 30)                                                          \
  X(asin, 1, float_types, same, 20)                                                         \
  X(acos, 1, float_types, same, 20)                                                         \
  X(atan, 1, float_types, same, 20)                                                         \
  X(sinh, 1, float_types, same, 30)                                                         \
  X(cosh, 1, float_types, same, 20)                                                         \
  X(asinh, 1, float_types, same, 40)                                                        \
  X(acosh, 1, float_types, same, 40)                                                        \
  X(atanh, 1, float_types, same, 30)                                                        \
  X(is_nan, 1, float_types, boolean, 1)                                                     \
  X(add, 2, number_types, same, 1) /* integers wrap, here and below */                      \
  X(sub, 2, number_types, same, 1)                                                          \
  X(mul, 2, number_types, same, 1)                                                          \
  X(div, 2, number_types, same, 4)   /* integers truncate, and fail on zero */              \
  X(mod, 2, integer_types, same, 40) /* the sign of the divisor; fails on zero */           \
  X(rem, 2, number_types, same, 40)  /* the sign of the dividend; integers fail on zero */  \
  X(pow, 2, number_types, same, 60)                                                         \
  X(max, 2, all_types, same, 1) /* NaN wins, here and in min */                             \
  X(min, 2, all_types, same, 1)                                                             \
  X(bit_and, 2, bit_types, same, 1)                                                         \
  X(bit_or, 2, bit_types, same, 1)                                                          \
  X(bit_xor, 2, bit_types, same, 1)                                                         \
  X(shift_left, 2, unsigned_types, same, 1) /* 0 once all the bits are shifted out */       \
  X(shift_right, 2, unsigned_types, same, 1)                                                \
  X(equal, 2, all_types, boolean, 1)                                                        \
  X(less, 2, number_types, boolean, 1)                                                      \
  X(less_equal, 2, number_types, boolean, 1)                                                \
  X(wrap_index, 2, index_types, same, 2) /* (i, n): i or i + n; fails unless -n <= i < n */ \
  X(select, 3, all_types, second, 1)

enum class Function : uint8_t {
#define X(name, arity, types, rule, cost) name,
  GRAPHRUN_FUNCTIONS(X)
#undef X
};

struct FunctionInfo {
  std::string_view name;
  int arity;
  DTypes types;
  ResultRule rule;
  int cost;
};

inline constexpr std::array function_table = {
#define X(name, arity, types, rule, cost) FunctionInfo{#name, arity, types, ResultRule::rule, cost},
    GRAPHRUN_FUNCTIONS(X)
#undef X
};

constexpr const FunctionInfo& info(Function function) {
  return function_table[static_cast<size_t>(function)];
}

/// Returns whether the function raises an error for some arguments of this type.
constexpr bool can_fail(Function function, DType dtype) {
  const bool divides = function == Function::div || function == Function::mod || function == Function::rem;
  return function == Function::wrap_index || (divides && is_integer(dtype));
}

/// Calls `f.template operator()<F>()`: pass `[&]<Function F>() { ... }`.
template <typename F>
decltype(auto) with_function(Function function, F&& f) {
  switch (function) {
#define X(name, arity, types, rule, cost) \
  case Function::name: return f.template operator()<Function::name>();
    GRAPHRUN_FUNCTIONS(X)
#undef X
  }
  GRAPHRUN_UNREACHABLE();
}

}  // namespace graphrun
