// Numbers as they were written, before anything has given them a type.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "core/tensor/tensor.h"

namespace graphrun {

/// A Number is a uint64_t only if int64_t cannot hold it.
using Number = std::variant<bool, int64_t, uint64_t, double>;

/// A number, or a rectangular nested list of them.
struct Literal {
  Shape shape;
  std::vector<Number> numbers;  ///< The numbers are in row-major order.
};

/// Returns the type that the literal's spelling implies: bool, int64 (uint64 if it must be) or float32.
DType natural_dtype(const Literal& literal);

/// Whether `dtype` holds the number. An integer type holds the whole numbers in its range, 4.0 too. A float
/// type holds every number but a finite one that it would round to an infinity.
bool holds(DType dtype, const Number& number);

/// Refuses a number that `dtype` does not hold.
Tensor to_tensor(const Literal& literal, DType dtype);

}  // namespace graphrun
