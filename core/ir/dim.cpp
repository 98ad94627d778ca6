#include "core/ir/dim.h"

#include <algorithm>
#include <array>

#include "core/base/checked.h"
#include "core/base/hash.h"
#include "core/tensor/tensor.h"

namespace graphrun {
namespace {

/// Returns the inverse of an odd number modulo 2^64. Each Newton iteration doubles the number of right bits.
uint64_t inverse(uint64_t odd) {
  uint64_t x = odd;
  for (int step = 0; step < 5; ++step) x *= 2 - odd * x;
  return x;
}

/// Like terms keep their formula; the size holds the coefficient.
Dim sum(int64_t size, std::string_view rule, Dim a, Dim b) {
  if (b == 0 || a.formula == b.formula) return {size, a.formula};
  if (a == 0) return {size, b.formula};
  return Dim::derived(size, rule, std::array{a, b});
}

}  // namespace

Dim Dim::symbol(std::string_view name, int64_t size) { return {size, hash_mix(hash_text(name), 0) | 1U}; }

Dim Dim::derived(int64_t size, std::string_view rule, std::span<const Dim> from) {
  if (!any_symbolic(from)) return size;
  uint64_t hash = hash_text(rule);
  for (const Dim& dim : from) hash = hash_mix(hash_mix(hash, dim.formula), dim.symbolic() ? 0 : dim.size);
  return {size, hash | 1U};
}

Dim operator+(Dim a, Dim b) { return sum(checked_add(a.size, b.size), "+", a, b); }
Dim operator-(Dim a, Dim b) { return sum(checked_add(a.size, checked_mul(b.size, -1)), "-", a, b); }
Dim operator*(Dim a, Dim b) { return {checked_mul(a.size, b.size), a.formula * b.formula}; }

Dim operator/(Dim a, Dim b) {
  GRAPHRUN_ASSERT(b.size != 0);
  return {b.size == -1 ? checked_mul(a.size, -1) : a.size / b.size, a.formula * inverse(b.formula)};
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape sizes(std::span<const Dim> dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::size);
  return shape;
}

Dims static_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

bool any_symbolic(std::span<const Dim> dims) { return std::ranges::any_of(dims, &Dim::symbolic); }

int64_t Type::count() const { return product(dims).size; }

std::string to_string(const Type& type) { return describe(type.dtype, type.shape()); }

}  // namespace graphrun
