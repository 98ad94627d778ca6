// The evaluator's rules for the primitives that compute each element independently.
#include <cstring>
#include <numeric>

#include "core/ir/evaluate_rules.h"
#include "core/ir/scalar_math.h"

namespace graphrun::evaluator {
namespace {

template <Function F, typename T>
void apply_all(const T* a, const T* b, std::byte* result, int64_t count) {
  auto* out = reinterpret_cast<std::conditional_t<info(F).rule == ResultRule::boolean, bool, T>*>(result);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (can_fail(F, dtype_of<T>())) {
      if (scalar::fails<F>(a[i], b[i])) fail("{}", scalar::failure(F, a[i], b[i]));
    }
    if constexpr (info(F).arity == 1) {
      out[i] = scalar::apply<F>(a[i]);
    } else {
      out[i] = scalar::apply<F>(a[i], b[i]);
    }
  }
}

Tensor select(Inputs in) {
  Tensor result = in[2].clone();
  const std::span<const bool> chosen = in[0].values<bool>();
  const int64_t size = size_of(result.dtype());
  const std::byte* from = in[1].raw().data();
  std::byte* to = result.mutable_data();
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    if (chosen[i]) std::memcpy(to + i * size, from + i * size, size);
  }
  return result;
}

Tensor with_same_bits(const Tensor& x, DType dtype) {
  Tensor result(dtype, x.shape());
  std::memcpy(result.mutable_data(), x.data(), x.byte_size());
  return result;
}

Tensor through_float(const Map& map, Inputs in, const Shape& shape) {
  std::vector<Tensor> widened;
  for (const Tensor& input : in) widened.push_back(input.cast(DType::float32));
  const Map in_float{map.function, is_half(map.result) ? DType::float32 : map.result};
  return compute(in_float, widened, shape).cast(map.result);
}

}  // namespace

Tensor compute(const Map& map, Inputs in, const Shape& shape) {
  if (map.function == Function::cast) return in[0].cast(map.result);
  if (map.function == Function::bit_cast) return with_same_bits(in[0], map.result);
  if (map.function == Function::select) return select(in);
  if (is_half(in[0].dtype())) return through_float(map, in, shape);
  Tensor result(map.result, shape);
  const std::byte* a = in.front().data();
  const std::byte* b = in.back().data();
  std::byte* out = result.mutable_data();
  const int64_t count = result.count();
  with_type(in[0].dtype(), [&]<typename T>() {
    with_function(map.function, [&]<Function F>() {
      if constexpr (info(F).rule != ResultRule::chosen && F != Function::select && !Half<T> &&
                    info(F).types.contains(dtype_of<T>())) {
        apply_all<F>(reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b), out, count);
      }
    });
  });
  return result;
}

Tensor compute(const Iota& /*iota*/, Inputs /*in*/, const Shape& shape) {
  Tensor result(DType::int64, shape);
  const std::span<int64_t> out = result.mutable_values<int64_t>();
  std::iota(out.begin(), out.end(), int64_t{0});
  return result;
}

Tensor compute(const Random& random, Inputs in, const Shape& shape) {
  Tensor result(DType::float32, shape);
  fill_random(random.distribution, random.key, in[0].values<uint64_t>()[0], 0,
              result.mutable_values<float>());
  return result;
}

}  // namespace graphrun::evaluator
