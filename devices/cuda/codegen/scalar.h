// These functions spell an element's type, and the functions of core/ir/function.h, in CUDA C++.
//
// Arguments and results are expressions. An argument may be evaluated more than once, and must bind as
// tightly as a call.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/ir/primitive.h"

namespace graphrun::cuda {

std::string_view type_name(DType dtype);

/// Returns the type in which `dtype` is added and multiplied: float32 for a 16-bit float, and an unsigned
/// type, which wraps, for an integer.
DType arithmetic_type(DType dtype);

/// Returns a literal for `value`, which must not be NaN, rounded to float32 or float64.
std::string real_literal(double value, DType dtype);

/// Returns the expression that converts `value` as Cast does.
std::string converted(std::string_view value, DType from, DType to);

/// Returns the expression that applies any function but cast. `dtype` is the last argument's type.
std::string applied(Function function, DType dtype, std::span<const std::string> args);

/// Returns the condition under which the arguments are an error, for a function that can_fail().
std::string fails(Function function, DType dtype, std::span<const std::string> args);

std::string identity(Combiner combiner, DType dtype);

/// Defines `T name(T a, T b)`.
std::string combiner_definition(std::string_view name, Combiner combiner, DType dtype);

}  // namespace graphrun::cuda
