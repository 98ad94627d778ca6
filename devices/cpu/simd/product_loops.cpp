// This float32 GEMM microkernel keeps its sums in registers, for a tile of rows by one panel of columns.
#include "devices/cpu/simd/product_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/product_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

using sums::Floats;
using sums::lanes;
using sums::Part;
using sums::Tag;

// The sums take 24 of AVX-512's 32 vector registers, or else 12 of 16. Each row also takes a scalar register.
constexpr int64_t most_vectors = lanes == 16 ? 4 : 2;
constexpr int64_t tallest(int64_t vectors) { return vectors == most_vectors ? 6 : 8; }

/// The narrower tiles are too small to pay for setting up an activation, which then waits for the whole
/// block.
constexpr bool finishes_by_tile = lanes == 16;

constexpr int64_t line = 64 / sizeof(float);

/// A panel is prefetched from the second-level cache to the first this many elements ahead of its use.
constexpr int64_t near_distance = 32 * lanes;

HWY_INLINE void fetch_near(const float* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void fetch_far(const char* address) { __builtin_prefetch(address, 0, 2); }

/// Holds the state that a block's panel carries from one tile to the next.
struct Panel {
  const float* b;
  int64_t b_stride;
  int64_t next_b;  ///< The distance to the next panel, which a tile of one or two rows may reach into.
  Target out;
  sums::Finisher finisher;
  int64_t columns;
  const char* ahead;
  int64_t ahead_step;  ///< The bytes by which `ahead` advances for each term of each tile.
};

template <int64_t Rows, int64_t Vectors>
HWY_INLINE void fetch_tile(const float* first, int64_t row_stride) {
#pragma GCC unroll 8
  for (int64_t row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (int64_t column = 0; column < Vectors * lanes; column += line)
      fetch_near(first + row * row_stride + column);
  }
}

template <int64_t Rows, int64_t Vectors>
HWY_INLINE void add_terms(const Block& block, Panel& panel, int64_t first_row,
                          Floats (&totals)[Vectors][Rows]) {
  const LeftRows& left = block.a;
  const float* a[Rows];
#pragma GCC unroll 8
  for (int64_t row = 0; row < Rows; ++row) a[row] = left.row(first_row + row);
  const float* b = panel.b;
  const char* ahead = panel.ahead;
  const int64_t a_stride = left.plane.stride;
  const int64_t b_stride = panel.b_stride;
  const int64_t ahead_step = panel.ahead_step;
  const auto place = [next = panel.next_b](int64_t v) {
    return v / most_vectors * next + v % most_vectors * lanes;
  };
  for (const Stretch& stretch : block.stretches) {
    int64_t at = stretch.offset;
    const float* end = b + stretch.length * b_stride;
    do {
      Floats right[Vectors];
#pragma GCC unroll 8
      for (int64_t v = 0; v < Vectors; ++v) right[v] = hn::LoadU(Tag(), b + place(v));
      if constexpr (Vectors <= most_vectors) {
        fetch_far(ahead);
        if constexpr (Vectors * lanes > 2 * line) fetch_far(ahead + line * sizeof(float));
      }
#pragma GCC unroll 4
      for (int64_t k = 0; k + line <= Vectors * lanes; k += line)
        fetch_near(b + near_distance + place(k / lanes));
#pragma GCC unroll 8
      for (int64_t row = 0; row < Rows; ++row) {
        const Floats factor = hn::Set(Tag(), a[row][at]);
#pragma GCC unroll 8
        for (int64_t v = 0; v < Vectors; ++v) totals[v][row] = hn::MulAdd(factor, right[v], totals[v][row]);
      }
      at += a_stride;
      // Keeps the compiler from giving each row a pointer of its own to advance.
      asm("" : "+r"(at));
      b += b_stride;
      ahead += ahead_step;
    } while (b != end);
  }
  panel.ahead = ahead;
}

template <int64_t Rows>
HWY_INLINE void store(Floats (&totals)[Rows], const Block& block, const Panel& panel, int64_t row,
                      int64_t column, Part part) {
  const int64_t stride = panel.out.row_stride;
  float* out = panel.out.data + row * stride + column;
  if (block.continues) {
#pragma GCC unroll 8
    for (int64_t r = 0; r < Rows; ++r) totals[r] += part.load(out + r * stride);
  }
  panel.finisher.apply(totals, row, column, part);
#pragma GCC unroll 8
  for (int64_t r = 0; r < Rows; ++r) part.store(totals[r], out + r * stride);
}

HWY_NOINLINE void store_ragged(const Floats* totals, int64_t rows, const Block& block, const Panel& panel,
                               int64_t row) {
  const Part part{panel.columns % lanes};
  for (int64_t r = 0; r < rows; ++r) {
    Floats total[] = {totals[r]};
    store<1>(total, block, panel, row + r, panel.columns - part.count, part);
  }
}

/// Computes `Rows` rows, from `row` on, of a panel that is more than `Vectors` - 1 vectors wide. It is a
/// function of its own so that nothing else competes with the sums for registers.
template <int64_t Rows, int64_t Vectors>
HWY_NOINLINE void multiply_tile(const Block& block, Panel& panel, int64_t row) {
  fetch_tile<Rows, Vectors>(panel.out.data + row * panel.out.row_stride, panel.out.row_stride);
  if (const sums::Finisher& finisher = panel.finisher; finisher.addend != nullptr)
    fetch_tile<Rows, Vectors>(finisher.addend + row * finisher.addend_stride, finisher.addend_stride);
  Floats totals[Vectors][Rows];
#pragma GCC unroll 32
  for (int64_t k = 0; k < Vectors * Rows; ++k) totals[k / Rows][k % Rows] = hn::Zero(Tag());
  add_terms<Rows, Vectors>(block, panel, row, totals);
  // This barrier makes the compiler reload what the stores need, and not hold it through the loop.
  asm volatile("" : "+r"(row) : : "memory");
  constexpr int64_t last = Vectors - 1;
#pragma GCC unroll 8
  for (int64_t v = 0; v < last; ++v) store<Rows>(totals[v], block, panel, row, v * lanes, Part{});
  if (panel.columns == Vectors * lanes)
    return store<Rows>(totals[last], block, panel, row, last * lanes, Part{});
  // Only AVX-512 moves a partial vector in one instruction.
  if constexpr (lanes == 16)
    return store<Rows>(totals[last], block, panel, row, last * lanes, Part{panel.columns % lanes});
  Floats ragged[Rows];
#pragma GCC unroll 8
  for (int64_t r = 0; r < Rows; ++r) ragged[r] = totals[last][r];
  store_ragged(ragged, Rows, block, panel, row);
}

template <int64_t Vectors, int64_t Rows = tallest(Vectors)>
void multiply_rows(const Block& block, Panel& panel, int64_t row, int64_t end, int64_t height) {
  if constexpr (Rows > 1) {
    if (height < Rows) return multiply_rows<Vectors, Rows - 1>(block, panel, row, end, height);
  }
  for (; row < end; row += Rows) {
    multiply_tile<Rows, Vectors>(block, panel, row);
    if (finishes_by_tile && block.finishes) finish_rest(panel.out.at(row, 0), Rows, panel.columns);
  }
}

/// The tiles' heights differ by at most one, since a very short tile would leave the multipliers waiting.
template <int64_t Vectors = most_vectors>
void multiply_panel(const Block& block, Panel& panel) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * lanes) return multiply_panel<Vectors - 1>(block, panel);
  }
  const int64_t rows = block.a.count;
  const int64_t tiles = ceil_div(rows, tallest(Vectors));
  const int64_t height = tiles == 1 ? rows : ceil_div(rows, tiles);
  const int64_t in_tall_tiles = rows - (tiles * height - rows) * (height - 1);
  if (panel.b_stride == 0) panel.b_stride = Vectors * lanes;
  if (block.ahead.count > 0) {
    const int64_t share = block.ahead.count * int64_t{sizeof(float)} * panel.columns / block.columns;
    panel.ahead_step =
        std::min<int64_t>(ceil_div(share, tiles * block.depth), Vectors * lanes > 2 * line ? 128 : 64);
  }
  multiply_rows<Vectors>(block, panel, 0, in_tall_tiles, height);
  if (in_tall_tiles < rows) multiply_rows<Vectors>(block, panel, in_tall_tiles, rows, height - 1);
}

/// With fewer sums than this, a tile would wait for each multiply-add, so one or two rows take several
/// panels.
constexpr int64_t enough_sums = 8;

template <int64_t Rows>
void multiply_panels(const Block& block, Panel& panel) {
  if (panel.b_stride == 0) panel.b_stride = most_vectors * lanes;
  multiply_tile<Rows, enough_sums / Rows>(block, panel, 0);
}

/// Writes the result a row at a time. The block must have all the terms, in one stretch, and whole panels.
template <int64_t Depth = Block::shallow>
void multiply_shallow(const Block& given) {
  if constexpr (Depth > 1) {
    if (given.depth < Depth) return multiply_shallow<Depth - 1>(given);
  }
  constexpr int64_t width = most_vectors * lanes;
  const Block block = given;
  const sums::Finisher finisher(block.out);
  const int64_t b_stride = block.b_stride == 0 ? width : block.b_stride;
  const int64_t b_step = block.b_stride == 0 ? Depth : 1;
  for (int64_t row = 0; row < block.a.count; ++row) {
    const float* a = block.a.row(row) + block.stretches[0].offset;
    Floats factors[Depth];
#pragma GCC unroll 4
    for (int64_t k = 0; k < Depth; ++k) factors[k] = hn::Set(Tag(), a[k * block.a.plane.stride]);
    float* out = block.out.at(row, 0).data;
    for (int64_t column = 0; column < block.columns; column += width) {
#pragma GCC unroll 4
      for (int64_t at = 0; at < width; at += lanes) {
        Floats total[] = {hn::Zero(Tag())};
#pragma GCC unroll 4
        for (int64_t k = 0; k < Depth; ++k)
          total[0] = hn::MulAdd(factors[k], hn::LoadU(Tag(), block.b + column * b_step + k * b_stride + at),
                                total[0]);
        finisher.apply(total, row, column + at, Part{});
        hn::StoreU(total[0], Tag(), out + column + at);
      }
    }
  }
  finish_rest(block.out, block.a.count, block.columns);
}

void multiply_block(const Block& block) {
  constexpr int64_t width = most_vectors * lanes;
  if (block.depth <= Block::shallow && block.stretches.size() == 1 && block.columns % width == 0 &&
      block.finishes && !block.continues)
    return multiply_shallow(block);
  const int64_t rows = block.a.count;
  const int64_t widest =
      lanes < 16 && rows <= 2 ? (rows == 1 ? enough_sums : enough_sums / 2) * lanes : width;
  const int64_t b_step = block.b_stride == 0 ? block.depth : 1;
  for (int64_t column = 0; column < block.columns;) {
    const int64_t left = block.columns - column;
    Panel panel{
        .b = block.b + column * b_step,
        .b_stride = block.b_stride,
        .next_b = width * b_step,
        .out = block.out.at(0, column),
        .columns = left >= widest ? widest : std::min(width, left),
        .ahead = reinterpret_cast<const char*>(
            block.ahead.count > 0 ? block.ahead.data + block.ahead.count * column / block.columns : block.b)};
    if (block.finishes) panel.finisher = sums::Finisher(panel.out);
    if (lanes == 16 || panel.columns <= width) {
      multiply_panel(block, panel);
    } else {
      rows == 1 ? multiply_panels<1>(block, panel) : multiply_panels<2>(block, panel);
    }
    column += panel.columns;
  }
  if (!finishes_by_tile && block.finishes) finish_rest(block.out, rows, block.columns);
}

/// Prefetches the rows itself, since the hardware does not foresee reads that are pages apart.
void pack_rows(const float* from, int64_t row_stride, float* to, int64_t rows, int64_t columns) {
  constexpr int64_t rows_ahead = 12;
  const int64_t width = round_up(columns, lanes);
  for (; rows > 0; --rows, from += row_stride, to += width) {
    sums::for_each_part(columns, [&](int64_t k, Part part) HWY_ATTR {
      fetch_far(reinterpret_cast<const char*>(from + rows_ahead * row_stride + k));
      hn::Store(part.load(from + k), Tag(), to + k);
    });
  }
}

// AVX-512's wide panels are read from the second-level cache, and the others' from the first.
BlockLoop find_block_loop() {
  return {multiply_block, pack_rows, lanes, most_vectors * lanes, lanes == 16 ? 1024 : 384};
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_block_loop);

BlockLoop block_loop() { return HWY_DYNAMIC_DISPATCH(find_block_loop)(); }

}  // namespace graphrun::cpu
#endif
