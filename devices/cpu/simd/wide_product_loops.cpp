// This GEMM microkernel serves float64, and integers of 32 and 64 bits. It has no epilogue.
#include <algorithm>

#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/wide_product_loops.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
struct WideProduct {
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag());
  static constexpr int64_t most_vectors = HWY_MAX_BYTES == 64 ? 4 : 2;
  static constexpr int64_t strip = most_vectors * lanes;
  static constexpr int64_t tallest = 6;

  struct Job {
    Plane<const T> a;
    Plane<const T> b;
    Plane<T> out;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    T* packed;
  };

  /// Describes some terms of a strip of the right factor. Each fills whole vectors.
  struct Panel {
    const T* data;
    int64_t stride;
    int64_t depth;
    int64_t columns;
    bool continues;  ///< The result holds the sums of earlier terms.
  };

  template <int64_t Rows, int64_t Vectors>
  static HWY_INLINE void tile(const T* a, int64_t row_stride, int64_t stride, const Panel& b, T* out,
                              int64_t out_stride) {
    hn::Vec<Tag> sums[Rows * Vectors];
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::Zero(Tag());
    const T* right = b.data;
    for (int64_t k = b.depth; k > 0; --k, right += b.stride, a += stride) {
#pragma GCC unroll 24
      for (int64_t i = 0; i < Rows * Vectors; ++i) {
        sums[i] = hn::MulAdd(hn::Set(Tag(), a[i / Vectors * row_stride]),
                             hn::LoadU(Tag(), right + (i % Vectors * lanes)), sums[i]);
      }
    }
#pragma GCC unroll 24
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
      const int64_t column = i % Vectors * lanes;
      const int64_t count = i % Vectors < Vectors / 2 ? lanes : std::max<int64_t>(b.columns - column, 0);
      write(sums[i], b.continues, out + (i / Vectors * out_stride) + column, count);
    }
  }

  static HWY_INLINE void write(hn::Vec<Tag> sum, bool continues, T* out, int64_t count) {
    if (count >= lanes) return hn::StoreU(continues ? sum + hn::LoadU(Tag(), out) : sum, Tag(), out);
    write_first(sum, continues, out, count);
  }

  static HWY_NOINLINE void write_first(hn::Vec<Tag> sum, bool continues, T* out, int64_t count) {
    store_lanes(continues ? sum + hn::LoadN(Tag(), out, count) : sum, Tag(), out, count);
  }

  /// Multiplies the rows from `row` on, for as long as whole tiles remain. Returns the first row that is
  /// left.
  template <int64_t Rows, int64_t Vectors>
  static HWY_NOINLINE int64_t tiles(const Job& job, int64_t first_term, const Panel& b, int64_t row) {
    for (; row + Rows <= job.rows; row += Rows) {
      tile<Rows, Vectors>(job.a.at(row, first_term).data, job.a.row_stride, job.a.stride, b,
                          job.out.at(row, 0).data, job.out.row_stride);
    }
    return row;
  }

  static void pack(Plane<const T> from, Plane<T> to, int64_t rows, int64_t columns) {
    copy_loop(dtype_of<T>())(from.template as<const std::byte>(), to.template as<std::byte>(), rows, columns);
  }

  template <int64_t Vectors = most_vectors>
  static void multiply_in_tiles(const Job& job) {
    constexpr int64_t width = Vectors * lanes;
    if constexpr (Vectors > 1) {
      if (job.columns <= width / 2) return multiply_in_tiles<Vectors / 2>(job);
    }
    const bool in_place =
        job.columns == width && job.b.stride == 1 && (job.rows <= tallest || job.b.row_stride == width);
    if (job.columns < width)
      std::fill_n(job.packed, std::min(job.depth, WideProductLoop::most_depth) * width, T{0});
    for (int64_t first = 0; first < job.depth; first += WideProductLoop::most_depth) {
      const Plane<const T> b = job.b.at(first, 0);
      const Panel panel{in_place ? b.data : job.packed, in_place ? b.row_stride : width,
                        std::min(job.depth - first, WideProductLoop::most_depth), job.columns, first > 0};
      if (!in_place) pack(b, {job.packed, width, 1}, panel.depth, job.columns);
      const int64_t paired =
          tiles<2, Vectors>(job, first, panel, tiles<tallest, Vectors>(job, first, panel, 0));
      tiles<1, Vectors>(job, first, panel, paired);
    }
  }

  static T dot(const T* a, const T* b, int64_t count) {
    hn::Vec<Tag> sums[4] = {hn::Zero(Tag()), hn::Zero(Tag()), hn::Zero(Tag()), hn::Zero(Tag())};
    for (; count >= 4 * lanes; count -= 4 * lanes, a += 4 * lanes, b += 4 * lanes) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < 4; ++k)
        sums[k] = hn::MulAdd(hn::LoadU(Tag(), a + (k * lanes)), hn::LoadU(Tag(), b + (k * lanes)), sums[k]);
    }
    for (int64_t at = 0; at < count; at += lanes)
      sums[0] =
          hn::MulAdd(hn::LoadN(Tag(), a + at, count - at), hn::LoadN(Tag(), b + at, count - at), sums[0]);
    return hn::ReduceSum(Tag(), (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  /// The vectors lie along the terms, so the right factor's columns are packed unless they are contiguous.
  static void multiply_by_dots(const Job& job) {
    const bool in_place = job.b.row_stride == 1;
    const int64_t chunk = in_place ? job.depth : WideProductLoop::most_depth * strip / job.columns;
    for (int64_t first = 0; first < job.depth; first += chunk) {
      const int64_t count = std::min(chunk, job.depth - first);
      if (!in_place) pack(job.b.at(first, 0).transposed(), {job.packed, count, 1}, job.columns, count);
      const Plane<const T> b = in_place ? job.b : Plane<const T>{job.packed, 1, count};
      for (int64_t row = 0; row < job.rows; ++row) {
        for (int64_t column = 0; column < job.columns; ++column) {
          T& out = *job.out.at(row, column).data;
          out = (first > 0 ? out : 0) + dot(job.a.at(row, first).data, b.at(0, column).data, count);
        }
      }
    }
  }

  static void run(Plane<const std::byte> left, Plane<const std::byte> right, Plane<std::byte> result,
                  int64_t rows, int64_t columns, int64_t depth, std::byte* packed) {
    const Job job{left.as<const T>(),          right.as<const T>(), result.as<T>(), rows, columns, depth,
                  reinterpret_cast<T*>(packed)};
    const bool is_thin = columns <= lanes / 2 || (rows <= 2 && right.row_stride == 1);
    if (is_thin && left.stride == 1 && depth >= 4 * lanes) return multiply_by_dots(job);
    multiply_in_tiles(job);
  }
};

WideProductLoop find_wide_product_loop(DType dtype) {
  if (dtype == DType::float64) return {WideProduct<double>::run, WideProduct<double>::strip};
  if (size_of(dtype) == 8) return {WideProduct<uint64_t>::run, WideProduct<uint64_t>::strip};
  return {WideProduct<uint32_t>::run, WideProduct<uint32_t>::strip};
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_wide_product_loop);

WideProductLoop wide_product_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_wide_product_loop)(dtype); }

}  // namespace graphrun::cpu
#endif
