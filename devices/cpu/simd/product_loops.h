// These are the innermost loops of float32 MatMul and Conv. As in loops.h, each function here returns the
// best version for this processor.
#pragma once

#include <array>

#include "devices/cpu/products/epilogue.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

// ---- epilogue_loops.cpp

/// Applies post-ops in place.
using FinishLoop = void (*)(const Target& target, std::span<const PostOp> ops, int64_t rows, int64_t columns);
FinishLoop finish_loop();

// ---- product_loops.cpp

/// A stretch is `length` consecutive terms of a sum. The first lies `offset` from the start of a row.
struct Stretch {
  int64_t offset;
  int64_t length;
};

/// Describes rows of the left factor. They start at `row_offsets` if that is set, and else a stride apart.
struct LeftRows {
  Plane<const float> plane;
  const int64_t* row_offsets = nullptr;
  int64_t count = 0;

  [[gnu::always_inline]] const float* row(int64_t index) const {
    return plane.data + (row_offsets != nullptr ? row_offsets[index] : index * plane.row_stride);
  }
};

/// Names the floats that will be needed next, which are prefetched little by little during the arithmetic.
struct Prefetch {
  const float* data = nullptr;
  int64_t count = 0;
};

/// A block is one call's share of a GEMM: some terms of the sums, for one strip of the result's columns.
struct Block {
  /// Sums of so few terms take no longer than their stores.
  static constexpr int64_t shallow = 4;

  LeftRows a;
  std::span<const Stretch> stretches;
  int64_t depth;  ///< The total length of the stretches.
  /// The right factor has a row for each term, readable up to a whole vector. With a `b_stride` of 0 it is
  /// packed: one panel after another, each as wide as its vectors.
  const float* b;
  int64_t b_stride;
  Target out;
  int64_t columns;
  bool continues;  ///< `out` holds the sums of the earlier terms.
  bool finishes;   ///< These are the last terms, so the epilogue is due.
  Prefetch ahead;
};

struct BlockLoop {
  void (*run)(const Block& block);
  /// Copies rows end to end, and fills the last vector of each with zeros.
  void (*pack)(const float* from, int64_t row_stride, float* to, int64_t rows, int64_t columns);
  int64_t lanes;
  int64_t panel_width;  ///< The most columns whose sums are in registers at once.
  int64_t most_depth;   ///< The most terms in a block, so that its panels stay in their cache.
};
BlockLoop block_loop();

// ---- dot_loops.cpp

/// These compute a block whose few columns would leave most of a vector empty. `b` holds one whole column
/// after another.
struct DotLoops {
  using Loop = void (*)(const Block& block);
  static constexpr int64_t few = 4;

  Loop along_terms;  ///< The left factor's stride must be 1.
  /// It takes a `few` columns and as few terms, which start each row. The rows must be a stride apart.
  Loop across_rows;
};
DotLoops dot_loops();

// ---- depthwise_loops.cpp

/// Describes one row of results of a convolution in which each group has as many filters as channels.
struct DepthwiseRow {
  static constexpr int64_t block = 16;  ///< A block of channels holds whole vectors and whole groups.

  /// Returns the offset, among a tap's weights, of the weight from `channel` to filter `channel` ^ `turn`.
  int64_t weight_offset(int64_t channel, int64_t turn) const {
    return ((channel & -block) * group) + (turn * block) + (channel & (block - 1));
  }

  std::span<const float* const> rows;  ///< The channels-last input rows under the window, less padding.
  const float* weights;                ///< The shape is [rows, taps, weight_stride].
  int64_t weight_stride;               ///< It is a whole number of vectors.
  int64_t channels;
  int64_t group;  ///< The number of channels in each group.
  int64_t width;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  int64_t results;
};
using DepthwiseLoop = void (*)(const DepthwiseRow& row, const Target& out);
/// Returns null unless the groups are single channels, or fill a vector evenly.
DepthwiseLoop depthwise_loop(int64_t group);

// ---- winograd_loops.cpp

/// Winograd's transforms for 3x3 filters map a tile to and from the planes in which the convolution is a
/// plain GEMM. core/ir/winograd.h counts the planes. They are `plane` elements apart, and hold whole vectors.
struct WinogradLoops {
  /// Transforms weights. `taps` holds nine runs of `count` weights, one for each tap, and then a run of their
  /// filters' scales. A scale is at least 1, and brings tiny weights near 1 for the accuracy test.
  void (*weights)(const float* taps, int64_t count, float* planes, int64_t plane);
  /// Transforms a tile of data. `pixels` points to the channels of each pixel under the tile, row by row.
  /// Only the first `height` by `width` results are wanted.
  void (*data)(const float* const* pixels, int64_t channels, float* planes, int64_t plane, int64_t height,
               int64_t width);
  /// Returns whether some filter fails the accuracy test, for the first `height` by `width` results. The
  /// first plane after the method's own is overwritten with 1 for each filter that fails, and 0 for the
  /// others.
  bool (*doubts)(float* planes, int64_t plane, const float* scales, int64_t filters, int64_t channels,
                 int64_t height, int64_t width);
  /// Stores the first `height` by `width` results, whose lines are `line` rows apart in `out`.
  void (*results)(const float* planes, int64_t plane, int64_t filters, const Target& out, int64_t line,
                  int64_t height, int64_t width);
  /// Computes one filter's results in a 2x2 block by the definition. `pixels` is as for data(), from the
  /// block's corner on, and `taps` holds the nine taps' channels.
  std::array<float, 4> (*direct)(const float* const* pixels, const float* taps, int64_t channels);
  /// Transposes a filter from [channel, tap] to [tap, channel], for as many channels as fill whole vectors,
  /// and returns that number.
  int64_t (*separate_taps)(const float* filter, int64_t channels, float* taps);
};
WinogradLoops winograd_loops(int tile);

}  // namespace graphrun::cpu
