// Summarizes a tensor's elements: their range, and how many are not finite.
#pragma once

#include <limits>
#include <string>

#include "core/exec/inspection.h"

namespace graphrun {

struct ValueRange {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  double min = std::numeric_limits<double>::infinity();  ///< It ignores non-finite elements, as `max` does.
  double max = -std::numeric_limits<double>::infinity();
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t first_nan = 0;  ///< Both positions are row-major indices.
  int64_t first_infinity = 0;
};

ValueRange range_of(std::string name, const StridedTensor& tensor);
ValueRange range_of(std::string name, const Tensor& tensor);

/// Returns, for example, "from -1.5 to 2; 3 NaNs, the first at [0,7]".
std::string to_string(const ValueRange& range);

/// Returns the element at a row-major index. Unlike a double, the result holds every 64-bit integer.
long double exact_element(const Tensor& tensor, int64_t index);

/// Converts a row-major index to an index along each axis.
Shape position_of(int64_t index, const Shape& shape);

}  // namespace graphrun
