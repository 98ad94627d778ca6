// These float32 GEMM microkernels are for a few columns. A vector holds the terms of one result, which are
// summed across its lanes last; or, if the terms are few too, one term of several rows.
#include <algorithm>
#include <array>

#include "devices/cpu/simd/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/dot_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/epilogue-inl.h"
#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using sums::Floats;
using sums::lanes;
using sums::Part;
using sums::Tag;

constexpr int64_t most_columns = lanes == 16 ? 4 : 3;

/// Computes `Columns` columns from `column` on, for the rows from `first` on. A row past the last repeats it.
template <int64_t Rows, int64_t Columns>
HWY_INLINE void dot_tile(const Block& block, int64_t first, int64_t column) {
  const LeftRows& left = block.a;
  const float* a[Rows];
#pragma GCC unroll 8
  for (int64_t row = 0; row < Rows; ++row) a[row] = left.row(std::min(first + row, left.count - 1));
  Floats totals[Rows * Columns];
#pragma GCC unroll 16
  for (Floats& total : totals) total = hn::Zero(Tag());
  const int64_t depth = block.depth;
  const float* b = block.b + (column * depth);
  for (const Stretch stretch : block.stretches) {
    sums::for_each_part(stretch.length, [&](int64_t at, Part part) HWY_ATTR __attribute__((always_inline)) {
      Floats right[Columns];
#pragma GCC unroll 4
      for (int64_t k = 0; k < Columns; ++k) right[k] = part.load(b + (k * depth) + at);
#pragma GCC unroll 8
      for (int64_t row = 0; row < Rows; ++row) {
        const Floats terms = part.load(a[row] + stretch.offset + at);
#pragma GCC unroll 4
        for (int64_t k = 0; k < Columns; ++k)
          totals[(row * Columns) + k] = hn::MulAdd(terms, right[k], totals[(row * Columns) + k]);
      }
    });
    b += stretch.length;
  }
  float results[(Rows * Columns) + lanes];
  add_lanes<Rows * Columns, Tag>(totals, results);
  const bool continues = block.continues;
  const int64_t rows = std::min(Rows, left.count - first);
  float* out = block.out.at(first, column).data;
  for (int64_t row = 0; row < rows; ++row, out += block.out.row_stride) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < Columns; ++k) out[k] = results[(row * Columns) + k] + (continues ? out[k] : 0);
  }
}

template <int64_t Columns = most_columns>
void dot_columns(const Block& block, int64_t column, int64_t count) {
  if constexpr (Columns > 1) {
    if (count < Columns) return dot_columns<Columns - 1>(block, column, count);
  }
  constexpr int64_t rows = Columns == 1 ? 8 : 4;
  for (int64_t row = 0; row < block.a.count; row += rows) dot_tile<rows, Columns>(block, row, column);
}

void finish_block(const Block& block) {
  if (block.finishes && block.out.epilogue != nullptr)
    finish(block.out, block.out.epilogue->ops, block.a.count, block.columns);
}

void dot_block(const Block& block) {
  for (int64_t column = 0; column < block.columns; column += most_columns)
    dot_columns(block, column, block.columns - column);
  finish_block(block);
}

/// Transposes a group of rows, so that each lane has a row, and transposes their results back.
void multiply_short_rows(const Block& block) {
  constexpr int64_t group = 256;
  HWY_ALIGN std::array<float, DotLoops::few * group> terms;
  HWY_ALIGN std::array<float, DotLoops::few * group> results;
  const CopyLoop copy = copy_loop(DType::float32);
  const int64_t depth = block.depth;
  for (int64_t first = 0; first < block.a.count; first += group) {
    const int64_t count = std::min(group, block.a.count - first);
    if (count % lanes != 0) terms.fill(0);
    copy(block.a.plane.at(first, 0).transposed().as<const std::byte>(),
         Plane<float>{terms.data(), group, 1}.as<std::byte>(), depth, count);
    for (int64_t column = 0; column < block.columns; ++column) {
      const float* b = block.b + (column * depth);
      for (int64_t at = 0; at < count; at += lanes) {
        Floats total = hn::Zero(Tag());
        for (int64_t k = 0; k < depth; ++k)
          total = hn::MulAdd(hn::Load(Tag(), &terms[(k * group) + at]), hn::Set(Tag(), b[k]), total);
        hn::Store(total, Tag(), &results[(column * group) + at]);
      }
    }
    copy(Plane<const float>{results.data(), 1, group}.as<const std::byte>(),
         Plane<float>{block.out.at(first, 0).data, block.out.row_stride, 1}.as<std::byte>(), count,
         block.columns);
  }
  finish_block(block);
}

DotLoops find_dot_loops() { return {dot_block, multiply_short_rows}; }

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_dot_loops);

DotLoops dot_loops() { return HWY_DYNAMIC_DISPATCH(find_dot_loops)(); }

}  // namespace graphrun::cpu
#endif
