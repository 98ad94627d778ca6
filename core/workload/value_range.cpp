#include "core/workload/value_range.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/tensor/convert.h"

namespace graphrun {
namespace {

template <typename T>
void add_elements(ValueRange& range, const StridedTensor& tensor, const T* first, size_t axis,
                  int64_t& index) {
  const bool scalar = tensor.shape.empty();
  const int64_t size = scalar ? 1 : tensor.shape[axis];
  const int64_t stride = scalar ? 0 : tensor.strides[axis];
  if (axis + 1 < tensor.shape.size()) {
    for (int64_t i = 0; i < size; ++i) add_elements(range, tensor, first + i * stride, axis + 1, index);
    return;
  }
  double min = range.min;
  double max = range.max;
  for (int64_t i = 0; i < size; ++i) {
    const auto value = convert<double>(first[i * stride]);
    if (std::isfinite(value)) {
      min = std::min(min, value);
      max = std::max(max, value);
    } else if (std::isnan(value)) {
      if (range.nans++ == 0) range.first_nan = index + i;
    } else if (range.infinities++ == 0) {
      range.first_infinity = index + i;
    }
  }
  range.min = min;
  range.max = max;
  index += size;
}

}  // namespace

ValueRange range_of(std::string name, const StridedTensor& tensor) {
  ValueRange range{std::move(name), tensor.dtype, tensor.shape};
  if (element_count(tensor.shape) == 0) return range;
  with_type(tensor.dtype, [&]<typename T>() {
    int64_t index = 0;
    add_elements(range, tensor, reinterpret_cast<const T*>(tensor.first), 0, index);
  });
  return range;
}

ValueRange range_of(std::string name, const Tensor& tensor) {
  return range_of(std::move(name), StridedTensor{tensor.dtype(), tensor.shape(),
                                                 row_major_strides(tensor.shape()), tensor.data()});
}

std::string to_string(const ValueRange& range) {
  const int64_t count = element_count(range.shape);
  if (count == 0) return "empty";
  std::string text;
  if (range.min < range.max) text = fmt::format("from {:.6g} to {:.6g}", range.min, range.max);
  if (range.min == range.max) text = fmt::format("{:.6g}", range.min);
  const auto add = [&](int64_t found, int64_t first, std::string_view one, std::string_view many) {
    if (found == 0) return;
    if (!text.empty()) text += "; ";
    if (found == count) {
      text += count == 1 ? std::string(one) : fmt::format("all {}", many);
    } else {
      text += fmt::format("{} {} at {}", format_count(found),
                          found == 1 ? std::string(one) + "," : std::string(many) + ", the first",
                          to_string(position_of(first, range.shape)));
    }
  };
  add(range.nans, range.first_nan, "NaN", "NaNs");
  add(range.infinities, range.first_infinity, "infinity", "infinities");
  return text;
}

long double exact_element(const Tensor& tensor, int64_t index) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (is_float(tensor.dtype())) return tensor.double_at(index);
  const int64_t bits = tensor.integer_at(index);
  return tensor.dtype() == DType::uint64 ? static_cast<long double>(static_cast<uint64_t>(bits)) : bits;
}

Shape position_of(int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
  return position;
}

}  // namespace graphrun
