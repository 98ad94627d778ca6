// A size that remembers whether it came from a symbolic dimension.
//
// Every size is bound before planning, but passes must make the same choices at batch 1 as at batch
// 1,000. So a Dim carries a fingerprint of the formula that made it. Fingerprints are odd numbers,
// multiplied and divided along with the sizes: batch*16/batch is static again, and batch differs from
// 1 even when it is bound to 1.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/dtype.h"
#include "core/tensor/shape.h"

namespace graphrun {

struct Dim {
  static constexpr uint64_t fixed = 1;

  int64_t size = 0;
  uint64_t formula = fixed;

  constexpr Dim() = default;
  constexpr Dim(int64_t value, uint64_t fingerprint = fixed) : size(value), formula(fingerprint) {}

  /// Returns the symbol `name`, bound to `size`.
  static Dim symbol(std::string_view name, int64_t size);

  /// Returns `size`, computed from `from` by a rule other than + - * /. It is static if all of `from` are.
  static Dim derived(int64_t size, std::string_view rule, std::span<const Dim> from);

  constexpr bool symbolic() const { return formula != fixed; }

  /// Equal Dims have the same size and formula, so `dim == 1` is false for a symbol that is bound to 1.
  constexpr bool operator==(const Dim&) const = default;
};

// These operators refuse an overflow.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
Dim operator/(Dim a, Dim b);  ///< Division truncates. b.size must not be 0.

using Dims = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
Shape sizes(std::span<const Dim> dims);
Dims static_dims(std::span<const int64_t> shape);
bool any_symbolic(std::span<const Dim> dims);

struct Type {
  DType dtype = DType::float32;
  Dims dims;

  int rank() const { return static_cast<int>(dims.size()); }
  Shape shape() const { return sizes(dims); }
  int64_t count() const;
  int64_t byte_size() const { return count() * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// Formats a type as "float32[8,16]".
std::string to_string(const Type& type);

}  // namespace graphrun
