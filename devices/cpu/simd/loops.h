// Each innermost loop is compiled for several instruction sets, and the functions here return the best
// version for this processor. A kernel looks its loops up once, when it is compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "core/ir/primitive.h"

namespace graphrun::cpu {

/// A loop reads elements of type T as Stored<T>, since neither bool nor a struct vectorises well.
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, std::conditional_t<Half<T>, uint16_t, T>>;

/// Signed and unsigned integers share a loop, by way of this type, where their arithmetic is the same.
template <typename T>
using Signless = typename std::conditional_t<std::is_integral_v<Stored<T>>, std::make_unsigned<Stored<T>>,
                                             std::type_identity<T>>::type;

// ---- map_loops.cpp

/// An argument that repeats with this period may be stored just once.
inline constexpr int64_t repeat_length = 64;

/// Applies a function to `count` elements. Bit k of `repeated` says that argument k repeats. `out` may be
/// an argument of the same element size. Throws Error for arguments that fail.
using MapLoop = void (*)(const std::byte* a, const std::byte* b, const std::byte* c, std::byte* out,
                         int64_t count, unsigned repeated);

/// `argument` is the type of the last argument. Returns null if the function must go through float32: 16-bit
/// floats are only selected, copied, and cast to and from float32.
MapLoop map_loop(Function function, DType argument, DType result);

// ---- pair_loops.cpp

/// Returns a loop for the float32 second(first(a, b), c), or null if there is none. Each function rounds as
/// it would alone. `argument` is the type of `a`, which may be bytes that are converted first.
MapLoop pair_loop(Function first, Function second, DType argument);

/// Returns a loop that compares its first two float32 arguments, and gives the one numbered `then` or
/// `otherwise`; or null if there is none.
MapLoop choice_loop(Function test, int then, int otherwise);

// ---- copy_loops.cpp

/// A plane is a strided matrix. Both strides count elements.
template <typename Element>
struct Plane {
  Element* data;
  int64_t row_stride;
  int64_t stride;

  Plane at(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * stride, row_stride, stride};
  }

  Plane transposed() const { return {data, stride, row_stride}; }

  template <typename Other>
  Plane<Other> as() const {
    return {reinterpret_cast<Other*>(data), row_stride, stride};
  }
};

/// Copies a plane. `from` and `to` are either disjoint or identical.
///
/// The planes are passed member by member. As structs they would be stored in pieces and loaded whole, which
/// stalls the processor for as long as a short copy takes.
struct CopyLoop {
  void (*run)(const std::byte* from, int64_t from_row_stride, int64_t from_stride, std::byte* to,
              int64_t to_row_stride, int64_t to_stride, int64_t rows, int64_t columns);

  void operator()(const Plane<const std::byte>& from, const Plane<std::byte>& to, int64_t rows,
                  int64_t columns) const {
    run(from.data, from.row_stride, from.stride, to.data, to.row_stride, to.stride, rows, columns);
  }
};
CopyLoop copy_loop(DType dtype);

// ---- lookup_loops.cpp

/// Copies the entries of `table` that `indices` name, as Gather does. `out` may be `indices`.
using LookupLoop = void (*)(const std::byte* table, int64_t table_size, const std::byte* indices,
                            std::byte* out, int64_t count);
LookupLoop lookup_loop(DType entry, DType index, int64_t table_size);

/// Like a LookupLoop, but each entry is a row of `row_bytes`, and `out` lies apart.
using RowLookupLoop = void (*)(const std::byte* table, int64_t table_size, const std::byte* indices,
                               std::byte* out, int64_t count, int64_t row_bytes);
RowLookupLoop row_lookup_loop(DType index, int64_t row_bytes);

/// Returns a loop for 32-bit entries that masks its int32 indices by the size, which must be a power of two.
LookupLoop masked_lookup_loop(int64_t table_size);

// ---- reduce_loops.cpp

/// Returns the type in which elements are combined: float32 is added and multiplied as float64.
constexpr DType total_type(Combiner combiner, DType dtype) {
  const bool rounds = combiner == Combiner::sum || combiner == Combiner::product;
  return rounds && dtype == DType::float32 ? DType::float64 : dtype;
}

/// Combines x[blocks, rows, width] into totals[blocks, width], which are of total_type().
using ReduceLoop = void (*)(const std::byte* x, std::byte* totals, int64_t blocks, int64_t rows,
                            int64_t width);
ReduceLoop reduce_loop(Combiner combiner, DType dtype);

// ---- scan_loops.cpp

/// Finds the extremes of x[blocks, length, stride] along its middle axis, for the first `lines` of the last.
/// There may be several blocks only if those are all the lines.
using ArgReduceLoop = void (*)(const ArgReduce& how, const std::byte* x, int64_t* positions, int64_t blocks,
                               int64_t length, int64_t stride, int64_t lines);
ArgReduceLoop arg_reduce_loop(Combiner combiner, DType dtype);

/// Computes the running totals of the same lines.
using PrefixLoop = void (*)(const Prefix& how, const std::byte* x, std::byte* out, int64_t blocks,
                            int64_t length, int64_t stride, int64_t lines);
PrefixLoop prefix_loop(Combiner combiner, DType dtype);

/// The two loops above take at most this many lines.
inline constexpr int64_t most_scanned_lines = 1024;

/// Lists the positions of the elements that are not strictly below `*bound`, or strictly above it, and
/// returns how many they are.
using SieveLoop = int64_t (*)(const std::byte* x, int64_t count, const std::byte* bound, bool drops_below,
                              int32_t* positions);
SieveLoop sieve_loop(DType dtype);

// ---- wide_product_loops.cpp

/// Multiplies `rows` rows of `a` by at most `strip` columns of `b`, into contiguous rows of `out`.
struct WideProductLoop {
  static constexpr int64_t most_depth = 128;  ///< `packed` has room for a strip of this many terms.

  void (*run)(Plane<const std::byte> a, Plane<const std::byte> b, Plane<std::byte> out, int64_t rows,
              int64_t columns, int64_t depth, std::byte* packed);
  int64_t strip;
};
/// Takes float64, or an integer of 32 or 64 bits, whose sums wrap.
WideProductLoop wide_product_loop(DType dtype);

// ---- elimination_loops.cpp

/// Does step `k` of Gaussian elimination on `n` rows that are `pitch` apart, and fill whole aligned vectors.
/// Returns the pivot, negated if two rows changed places. The columns up to `k` are left undefined.
using EliminationLoop = double (*)(std::byte* matrix, int64_t n, int64_t pitch, int64_t k);
EliminationLoop elimination_loop(DType dtype);

// ---- row_loops.cpp

/// Computes the softmax of each row. Unless it takes the logarithm, `out` may be `x`.
using SoftmaxLoop = void (*)(const Softmax& how, const std::byte* x, std::byte* out, int64_t rows,
                             int64_t length);
SoftmaxLoop softmax_loop(DType dtype);

/// `scale` and `shift` may be null.
using NormalizeLoop = void (*)(const Normalize& how, const std::byte* x, const std::byte* scale,
                               const std::byte* shift, std::byte* out, int64_t rows, int64_t length);
NormalizeLoop normalize_loop(DType dtype);

}  // namespace graphrun::cpu
