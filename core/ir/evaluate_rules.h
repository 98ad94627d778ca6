// The evaluator's rule for each primitive; for evaluate*.cpp only. The inputs have passed the shape rules,
// and `shape`, the result's, is not empty.
#pragma once

#include <span>
#include <vector>

#include "core/ir/primitive.h"

namespace graphrun::evaluator {

using Inputs = std::span<const Tensor>;

// evaluate_map.cpp
Tensor compute(const Map& map, Inputs in, const Shape& shape);
Tensor compute(const Iota& iota, Inputs in, const Shape& shape);
Tensor compute(const Random& random, Inputs in, const Shape& shape);

// evaluate_moves.cpp
Tensor compute(const View& view, Inputs in, const Shape& shape);
Tensor compute(const Gather& gather, Inputs in, const Shape& shape);
Tensor compute(const Scatter& scatter, Inputs in, const Shape& shape);
Tensor compute(const Concat& concat, Inputs in, const Shape& shape);
Tensor compute(const Pad& pad, Inputs in, const Shape& shape);

// evaluate_rows.cpp
Tensor compute(const Reduce& reduce, Inputs in, const Shape& shape);
Tensor compute(const ArgReduce& reduce, Inputs in, const Shape& shape);
Tensor compute(const Prefix& prefix, Inputs in, const Shape& shape);
std::vector<Tensor> compute(const Sort& sort, Inputs in, const Shape& shape);
Tensor compute(const Softmax& softmax, Inputs in, const Shape& shape);
Tensor compute(const Normalize& normalize, Inputs in, const Shape& shape);

// evaluate_products.cpp
Tensor compute(const MatMul& product, Inputs in, const Shape& shape);
Tensor compute(const Determinant& determinant, Inputs in, const Shape& shape);
Tensor compute(const Conv& conv, Inputs in, const Shape& shape);
Tensor compute(const Pool& pool, Inputs in, const Shape& shape);
Tensor compute(const RegionPool& pool, Inputs in, const Shape& shape);

/// Like with_type(), but T is double, int64_t or uint64_t: the widest of the type's kind. Integer
/// arithmetic that wraps gives the same low bits there.
template <typename F>
decltype(auto) with_widest(DType dtype, F&& f) {
  if (is_float(dtype)) return f.template operator()<double>();
  if (signed_types.contains(dtype)) return f.template operator()<int64_t>();
  return f.template operator()<uint64_t>();
}

/// Returns the elements, converted to T as by Cast.
template <typename T>
std::vector<T> elements(const Tensor& tensor) {
  const Tensor converted = tensor.cast(dtype_of<T>());
  return {converted.values<T>().begin(), converted.values<T>().end()};
}

/// Advances `index` in row-major order. After the last position, it wraps to the start and returns false.
inline bool next_position(Shape& index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace graphrun::evaluator
