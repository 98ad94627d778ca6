#include "tests/support/dice.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/ir/strides.h"

namespace graphrun::testing {

std::vector<DType> each_of(DTypes types) {
  std::vector<DType> list;
  for (const DTypeInfo& type : dtype_table) {
    if (types.contains(type.dtype)) list.push_back(type.dtype);
  }
  return list;
}

DType Dice::dtype(DTypes allowed) { return pick(each_of(allowed)); }

Shape Dice::shape(int rank, int64_t most_elements) {
  Shape sizes(rank);
  for (const int axis : order(rank)) {
    sizes[axis] = std::min(most_elements, pick<int64_t>({1, 2, 3, 4, 5, 7, 16, 17, 48, 64, 130, 1100, 1536}));
    most_elements /= sizes[axis];
  }
  return sizes;
}

Axes Dice::order(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (int64_t k = 1; k < std::ssize(axes); ++k) std::swap(axes[k], axes[between(0, k)]);
  return axes;
}

Strides Dice::strides(const Shape& shape) {
  Shape padded = shape;
  for (int64_t& size : padded) size += between(0, 5) == 0 ? 1 : 0;
  Strides steps = flip() ? row_major_strides(padded) : strides_in_order(padded, order(shape.size()));
  for (int64_t& step : steps) step *= pick<int64_t>({1, 1, 1, 1, 0, 0, -1});
  return steps;
}

Tensor Dice::whole(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  Tensor values(DType::int64, shape);
  for (int64_t& value : values.mutable_values<int64_t>()) value = between(low, high);
  return values.cast(dtype);
}

Tensor Dice::normal(DType dtype, const Shape& shape, double scale) {
  return random_tensor(Distribution::normal, dtype, shape, engine_(), scale);
}

Tensor Dice::awkward(DType dtype, const Shape& shape) {
  if (dtype == DType::boolean) return whole(dtype, shape, 0, 1);
  Tensor values = (is_float(dtype) ? normal(dtype, shape, 4) : whole(dtype, shape, -9, 70)).clone();
  const std::vector<double> reals = {0,   -0.0,  1,      -1,   0.5,   2.5,  INFINITY, -INFINITY,
                                     NAN, 1e-40, -1e-45, 3e38, -3e38, 88.7, -103};
  const int64_t size = size_of(dtype);
  const int64_t lowest = INT64_MIN >> (64 - 8 * size);
  const std::vector<int64_t> integers = {0, 1, -1, lowest, ~lowest};
  const Tensor special = (is_float(dtype) ? Tensor::of({std::ssize(reals)}, reals)
                                          : Tensor::of({std::ssize(integers)}, integers))
                             .cast(dtype);
  for (int64_t i = 0; i < values.count(); ++i) {
    const uint64_t bits = engine_();
    std::byte* element = values.mutable_data() + i * size;
    const int64_t kind = between(0, 2);
    if (kind == 0) std::memcpy(element, &bits, size);
    if (kind == 1) std::memcpy(element, special.data() + bits % special.count() * size, size);
  }
  return values;
}

}  // namespace graphrun::testing
