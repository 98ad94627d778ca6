// These loops copy, repeat and transpose elements, whatever their values.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/copy_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Source = Plane<const T>;

template <typename T>
constexpr int64_t lanes_of = hn::MaxLanes(hn::ScalableTag<T>());

/// Lets the rows and the columns of a copy change places.
template <typename T>
HWY_INLINE void turn(Source<T>& from, Plane<T>& to, int64_t& rows, int64_t& columns) {
  from = from.transposed();
  to = to.transposed();
  std::swap(rows, columns);
}

template <typename T>
void copy_elements(Source<T> from, Plane<T> to, int64_t rows, int64_t columns) {
  if (columns < 4 && rows > columns) turn(from, to, rows, columns);
  for (; rows > 0; --rows, from.data += from.row_stride, to.data += to.row_stride) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i) to.data[i * to.stride] = from.data[i * from.stride];
  }
}

/// Calls visit(first) for stretches of `step` that cover `count`, which is at least `step`. The last one
/// overlaps the one before it, so no loop needs a remainder.
template <typename Visit>
HWY_INLINE void cover(int64_t count, int64_t step, const Visit& visit) {
  for (int64_t first = 0; first + step < count; first += step) visit(first);
  visit(count - step);
}

/// Fills contiguous rows with the widest vectors that fit. read(tag, row, column) gives one of them.
template <typename T, int64_t Lanes = lanes_of<T>, typename Read>
void fill_rows(Source<T> from, Plane<T> to, int64_t rows, int64_t columns, Read read) {
  if constexpr (Lanes > 1) {
    if (columns < Lanes) return fill_rows<T, Lanes / 2>(from, to, rows, columns, read);
  }
  const hn::CappedTag<T, Lanes> tag;
  for (; rows > 0; --rows, from.data += from.row_stride, to.data += to.row_stride)
    cover(columns, Lanes, [&](int64_t i) HWY_ATTR { hn::StoreU(read(tag, from.data, i), tag, to.data + i); });
}

template <typename T>
void copy_rows(Source<T> from, Plane<T> to, int64_t rows, int64_t columns) {
  constexpr int64_t worth_a_call = 2048 / sizeof(T);
  if (columns < worth_a_call) {
    return fill_rows(from, to, rows, columns,
                     [](auto tag, const T* row, int64_t i) HWY_ATTR { return hn::LoadU(tag, row + i); });
  }
  for (int64_t row = 0; row < rows; ++row)
    std::memmove(to.at(row, 0).data, from.at(row, 0).data, columns * sizeof(T));
}

/// Fills each of some contiguous rows, which are at least a vector long, with one element. Its stores are
/// aligned, and run on into the next row, which then writes over them.
template <typename T>
void repeat_elements(Source<T> from, T* to, int64_t rows, int64_t columns) {
  constexpr int64_t lanes = lanes_of<T>;
  const hn::ScalableTag<T> tag;
  const auto repeated = [](auto narrow, const T* row, int64_t /*i*/)
                            HWY_ATTR { return hn::Set(narrow, *row); };
  fill_rows(from, {to, columns, 1}, 1, columns, repeated);
  // The first row and the last three are filled exactly, so that nothing is written beyond the ends.
  const int64_t exact = std::max<int64_t>(rows - 3, 1);
  const int64_t reach = columns + lanes - 1;
  auto before = hn::Set(tag, *from.data);
  for (int64_t row = 1; row < exact; ++row) {
    T* const start = to + (row * columns);
    const auto early = static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) / sizeof(T) % lanes);
    const auto own = hn::Set(tag, from.data[row * from.row_stride]);
    hn::StoreU(hn::IfThenElse(hn::FirstN(tag, early), before, own), tag, start - early);
    for (int64_t at = lanes; at < reach; at += lanes) hn::StoreU(own, tag, start - early + at);
    before = own;
  }
  fill_rows(from.at(exact, 0), {to + (exact * columns), columns, 1}, rows - exact, columns, repeated);
}

/// Repeats a row that is shorter than a vector, end to end. Its first copies become one longer row.
template <typename T>
void repeat_short_row(Source<T> from, T* to, int64_t rows, int64_t columns) {
  constexpr int64_t group = lanes_of<T>;
  const int64_t length = group * columns;
  copy_rows(from, {to, columns, 1}, group, columns);
  copy_rows<T>({to, 0, 1}, {to + length, length, 1}, (rows / group) - 1, length);
  copy_rows(from, {to + (rows / group * length), columns, 1}, rows % group, columns);
}

/// Copies every second, third or fourth element. The last column is copied by itself, since a vector there
/// would read past its end.
template <int Stride, typename T>
void copy_sparse_rows(Source<T> from, Plane<T> to, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> tag;
  for (; rows > 0; --rows, from.data += from.row_stride, to.data += to.row_stride) {
    cover(columns - 1, lanes_of<T>, [&](int64_t i) HWY_ATTR {
      std::array<hn::Vec<decltype(tag)>, 4> parts;
      const T* in = from.data + (i * Stride);
      if constexpr (Stride == 2) hn::LoadInterleaved2(tag, in, parts[0], parts[1]);
      if constexpr (Stride == 3) hn::LoadInterleaved3(tag, in, parts[0], parts[1], parts[2]);
      if constexpr (Stride == 4) hn::LoadInterleaved4(tag, in, parts[0], parts[1], parts[2], parts[3]);
      hn::StoreU(parts[0], tag, to.data + i);
    });
    to.data[columns - 1] = from.data[(columns - 1) * Stride];
  }
}

/// Splits elements that lie end to end among a few rows, as when an image's three channels become planes.
template <int Rows, typename T>
void deinterleave(const T* from, Plane<T> to, int64_t columns) {
  const hn::ScalableTag<T> tag;
  cover(columns, lanes_of<T>, [&](int64_t i) HWY_ATTR {
    std::array<hn::Vec<decltype(tag)>, 4> parts;
    const T* in = from + (i * Rows);
    if constexpr (Rows == 2) hn::LoadInterleaved2(tag, in, parts[0], parts[1]);
    if constexpr (Rows == 3) hn::LoadInterleaved3(tag, in, parts[0], parts[1], parts[2]);
    if constexpr (Rows == 4) hn::LoadInterleaved4(tag, in, parts[0], parts[1], parts[2], parts[3]);
    for (int row = 0; row < Rows; ++row) hn::StoreU(parts[row], tag, to.at(row, i).data);
  });
}

/// Joins a few contiguous columns, which may all be the same one, into rows that lie end to end.
template <int Columns, typename T>
void interleave(Source<T> from, T* to, int64_t rows) {
  const hn::ScalableTag<T> tag;
  cover(rows, lanes_of<T>, [&](int64_t i) HWY_ATTR {
    const auto part = [&](int column)
                          HWY_ATTR { return hn::LoadU(tag, from.data + i + (column * from.stride)); };
    T* out = to + (i * Columns);
    if constexpr (Columns == 2) hn::StoreInterleaved2(part(0), part(1), tag, out);
    if constexpr (Columns == 3) hn::StoreInterleaved3(part(0), part(1), part(2), tag, out);
    if constexpr (Columns == 4) hn::StoreInterleaved4(part(0), part(1), part(2), part(3), tag, out);
  });
}

/// Loads a vector from pieces of `Piece` elements that are `gap` apart.
template <int64_t Piece, typename Tag, typename T>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const T* from, int64_t gap) {
  if constexpr (hn::MaxLanes(Tag()) == Piece) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_pieces<Piece>(half, from + (hn::MaxLanes(half) / Piece * gap), gap),
                       load_pieces<Piece>(half, from, gap));
  }
}

/// Transposes `Width` lines of `Side` elements. Each round interleaves the first half of the vectors with the
/// second. Unless the block is square, `Side` elements must be 16 bytes, which are interleaved separately.
template <int64_t Side, int64_t Width, typename T>
HWY_INLINE void transpose_block(const T* in, int64_t in_stride, T* out, int64_t out_stride) {
  const hn::CappedTag<T, Width> tag;
  using Lines = std::array<hn::Vec<decltype(tag)>, Side>;
  Lines lines;
#pragma GCC unroll 16
  for (int64_t k = 0; k < Side; ++k)
    lines[k] = load_pieces<Side>(tag, in + (k * in_stride), Side * in_stride);
#pragma GCC unroll 4
  for (int64_t done = 1; done < Side; done *= 2) {
    const Lines old = lines;
#pragma GCC unroll 8
    for (int64_t k = 0; k < Side / 2; ++k) {
      const auto a = old[k];
      const auto b = old[k + (Side / 2)];
      lines[2 * k] = Side == Width ? hn::InterleaveWholeLower(tag, a, b) : hn::InterleaveLower(tag, a, b);
      lines[(2 * k) + 1] =
          Side == Width ? hn::InterleaveWholeUpper(tag, a, b) : hn::InterleaveUpper(tag, a, b);
    }
  }
#pragma GCC unroll 16
  for (int64_t k = 0; k < Side; ++k) hn::StoreU(lines[k], tag, out + (k * out_stride));
}

/// Copies from a plane with contiguous columns to one with contiguous rows, in the largest blocks that fit.
template <typename T, int64_t Side = sizeof(T) < 4 ? 16 / sizeof(T) : lanes_of<T>,
          int64_t Width = lanes_of<T>>
void transpose(Source<T> from, Plane<T> to, int64_t rows, int64_t columns) {
  if (rows < Side || columns < Width) {
    if constexpr (Width > Side) return transpose<T, Side, Side>(from, to, rows, columns);
    if constexpr (Side > 4) return transpose<T, Side / 2, Side / 2>(from, to, rows, columns);
    return copy_elements(from, to, rows, columns);
  }
  for (int64_t row = 0; row < rows; row += Side) {
    const int64_t top = std::min(row, rows - Side);
    for (int64_t column = 0; column < columns; column += Width) {
      const int64_t left = std::min(column, columns - Width);
      transpose_block<Side, Width>(from.at(top, left).data, from.stride, to.at(top, left).data,
                                   to.row_stride);
    }
  }
}

/// Calls visit.operator()<count>() and returns true, if the count is 2, 3 or 4.
template <typename Visit>
HWY_INLINE bool with_few(int64_t count, const Visit& visit) {
  if (count == 2) visit.template operator()<2>();
  if (count == 3) visit.template operator()<3>();
  if (count == 4) visit.template operator()<4>();
  return count >= 2 && count <= 4;
}

template <typename T>
HWY_INLINE void copy(Source<T> from, Plane<T> to, int64_t rows, int64_t columns) {
  if (rows > 1 && (columns == 1 || (to.stride != 1 && to.row_stride == 1))) turn(from, to, rows, columns);
  if (to.stride != 1) return copy_elements(from, to, rows, columns);
  const bool adjoins = to.row_stride == columns;
  if (from.stride == 1 && from.row_stride == 0 && adjoins && columns < lanes_of<T> && rows > 2 * lanes_of<T>)
    return repeat_short_row(from, to.data, rows, columns);
  if (from.stride == 1) return copy_rows(from, to, rows, columns);
  if (from.stride == 0 && adjoins && columns > lanes_of<T> && columns % lanes_of<T> != 0)
    return repeat_elements(from, to.data, rows, columns);
  if (from.row_stride == 1) {
    if (adjoins && rows >= lanes_of<T> &&
        with_few(columns, [&]<int Columns>() { interleave<Columns>(from, to.data, rows); }))
      return;
    if (from.stride == rows && columns >= lanes_of<T> &&
        with_few(rows, [&]<int Rows>() { deinterleave<Rows>(from.data, to, columns); }))
      return;
  }
  if (from.stride == 0) {
    return fill_rows(from, to, rows, columns,
                     [](auto tag, const T* row, int64_t /*i*/) HWY_ATTR { return hn::Set(tag, *row); });
  }
  if (from.stride == -1 && columns == 2 && from.row_stride == 2 && to.row_stride == 2 &&
      rows >= lanes_of<T>) {
    // Swapping neighbours, as a rotation of complex numbers does, needs no row of its own for each pair.
    const hn::ScalableTag<T> tag;
    return cover(2 * rows, lanes_of<T>, [&](int64_t i) HWY_ATTR {
      hn::StoreU(hn::Reverse2(tag, hn::LoadU(tag, from.data - 1 + i)), tag, to.data + i);
    });
  }
  if (from.stride == -1) {
    return fill_rows(from, to, rows, columns, [](auto tag, const T* row, int64_t i) HWY_ATTR {
      return hn::Reverse(tag, hn::LoadU(tag, row - i - (hn::MaxLanes(tag) - 1)));
    });
  }
  if (from.row_stride == 1 && rows >= 4) return transpose(from, to, rows, columns);
  if (columns > lanes_of<T> &&
      with_few(from.stride, [&]<int Stride>() { copy_sparse_rows<Stride>(from, to, rows, columns); }))
    return;
  copy_elements(from, to, rows, columns);
}

template <typename T>
void copy_members(const std::byte* from, int64_t from_row_stride, int64_t from_stride, std::byte* to,
                  int64_t to_row_stride, int64_t to_stride, int64_t rows, int64_t columns) {
  if (rows <= 0 || columns <= 0) return;
  copy<T>({reinterpret_cast<const T*>(from), from_row_stride, from_stride},
          {reinterpret_cast<T*>(to), to_row_stride, to_stride}, rows, columns);
}

CopyLoop find_copy_loop(DType dtype) {
  return with_bits(dtype, []<typename T>() { return CopyLoop{copy_members<T>}; });
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_copy_loop);

CopyLoop copy_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_copy_loop)(dtype); }

}  // namespace graphrun::cpu
#endif
