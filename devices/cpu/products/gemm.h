// A float32 GEMM is blocked in two ways: its columns into strips, and the terms of its sums into chunks. The
// right factor is packed in the order in which it is read. The blocking does not depend on the number of
// threads, so neither do the result's bits.
#pragma once

#include <vector>

#include "devices/cpu/simd/product_loops.h"

namespace graphrun::cpu {

/// Describes an unpacked right factor. Its rows, one for each term, are the stretches in order.
struct RightFactor {
  Plane<const float> plane;
  std::span<const Stretch> stretches;
};

class Gemm {
 public:
  static constexpr int64_t strip_width = 64;

  struct Strip {
    int64_t first;
    int64_t columns;
    int64_t width;  ///< The width includes the zeros that fill the last vector.
  };

  /// `terms` locates the terms in a row of the left factor, whose elements are `stride` apart. There must be
  /// at least one term and one column.
  Gemm(int64_t columns, std::span<const Stretch> terms, int64_t stride = 1);
  Gemm(int64_t columns, int64_t depth) : Gemm(columns, std::array{Stretch{0, depth}}) {}

  /// Computes dot products from now on, if the columns are few and the stretches suit that. It changes the
  /// packed layout, so it is only for callers that leave the packing to this class. `many_even_rows` promises
  /// that the left factor has enough rows to fill a vector, and no `row_offsets`.
  void allow_dots(int64_t stride, bool many_even_rows);
  bool takes_dots() const { return dots_ != nullptr; }

  int64_t columns() const { return columns_; }
  int64_t depth() const { return depth_; }
  int64_t lanes() const { return loop_.lanes; }
  int64_t strip_count() const { return std::ssize(strips_); }
  int64_t chunk_count() const { return std::ssize(chunks_); }
  const Strip& strip(int64_t index) const { return strips_[index]; }

  // The sizes and offsets of the packed right factor and of its blocks are counted in elements.
  int64_t packed_count() const { return round_up(columns_, loop_.lanes) * depth_; }
  int64_t largest_block() const { return strips_[0].width * chunks_[0].depth; }
  int64_t block_count(int64_t strip, int64_t chunk) const {
    return strips_[strip].width * chunks_[chunk].depth;
  }
  int64_t block_offset(int64_t strip, int64_t chunk) const {
    return strips_[strip].first * depth_ + strips_[strip].width * chunks_[chunk].first;
  }

  /// Returns the first block of a strip, for prefetching.
  Prefetch start_of(const float* packed, int64_t strip) const {
    return {packed + block_offset(strip, 0), block_count(strip, 0)};
  }

  /// Names the packed layout, as a key for WeightStore.
  std::string form() const;

  void pack_block(const RightFactor& b, int64_t strip, int64_t chunk, float* block) const;
  void pack(const RightFactor& b, float* packed) const;

  // The next two functions compute one strip of the result. `out` always points to column 0.

  /// `next` is prefetched during the last chunk.
  void multiply(const LeftRows& a, const float* packed, int64_t strip, const Target& out,
                Prefetch next = {}) const;

  /// Packs each block into `scratch`, which holds the largest, just before its use.
  void multiply(const LeftRows& a, const RightFactor& b, int64_t strip, const Target& out,
                float* scratch) const;

  /// Computes the strips from `strip` to before `end`, without packing `b`. Its rows must be whole vectors,
  /// with a stride of 1, and takes_dots() must be false.
  void multiply_in_place(const LeftRows& a, Plane<const float> b, int64_t strip, int64_t end,
                         const Target& out) const;

  /// Computes all the strips.
  void multiply(const LeftRows& a, const float* packed, const Target& out) const;

 private:
  struct Chunk {
    int64_t first;
    int64_t depth;
    std::vector<Stretch> stretches;
  };

  void run(const LeftRows& a, const float* b, int64_t b_stride, const Strip& strip, int64_t chunk,
           const Target& out, Prefetch ahead) const;

  BlockLoop loop_ = block_loop();
  DotLoops::Loop dots_ = nullptr;
  CopyLoop copy_ = copy_loop(DType::float32);
  int64_t columns_;
  int64_t depth_ = 0;
  std::vector<Strip> strips_;  ///< The widest strip comes first.
  std::vector<Chunk> chunks_;  ///< The deepest chunk comes first.
};

}  // namespace graphrun::cpu
