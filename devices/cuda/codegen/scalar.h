// One element in CUDA C++: its type, and the functions of core/ir/function.h.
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

/// The type in which sums and products of `dtype` are formed: float32 for a half, and one that wraps for an
/// integer.
DType arithmetic_type(DType dtype);

/// Exactly `value`, which is not NaN, rounded to float32 or float64.
std::string real_literal(double value, DType dtype);

/// As by Cast.
std::string converted(std::string_view value, DType from, DType to);

/// Any function but cast. `dtype` is that of the last argument.
std::string applied(Function function, DType dtype, std::span<const std::string> args);

/// Whether the arguments are an error, for a function that can_fail().
std::string fails(Function function, DType dtype, std::span<const std::string> args);

std::string identity(Combiner combiner, DType dtype);

/// Defines `T name(T a, T b)`.
std::string combiner_definition(std::string_view name, Combiner combiner, DType dtype);

}  // namespace graphrun::cuda
