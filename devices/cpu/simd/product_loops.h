// The innermost loops of float32 products and convolutions. As in loops.h, each function here returns the
// best version for this processor.
#pragma once

#include <array>

#include "devices/cpu/epilogue.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

// ---- epilogue_loops.cpp

/// Applies post-ops in place.
using FinishLoop = void (*)(const Target& target, std::span<const PostOp> ops, int64_t rows, int64_t columns);
FinishLoop finish_loop();

// ---- product_loops.cpp

/// Consecutive terms of a sum: where the first lies, from the start of a row, and how many there are.
struct Stretch {
  int64_t offset;
  int64_t length;
};

/// Rows of the left factor. They start at `row_offsets` if that is set, and else a stride apart.
struct LeftRows {
  Plane<const float> plane;
  const int64_t* row_offsets = nullptr;
  int64_t count = 0;
};

/// Bytes that will be wanted soon, to be fetched little by little behind the arithmetic.
struct Ahead {
  const float* data = nullptr;
  int64_t count = 0;
};

/// Some terms of the sums of one strip of a product's columns.
struct Block {
  LeftRows a;
  std::span<const Stretch> stretches;
  int64_t depth;  ///< Their total length.
  /// A row for each term, which can be read up to a whole vector. With a `b_stride` of 0 it is packed: one
  /// panel after another, each as wide as its vectors.
  const float* b;
  int64_t b_stride;
  Target out;
  int64_t columns;
  bool continues;  ///< `out` holds the sums of the earlier terms.
  bool finishes;   ///< These are the last, so the epilogue is due.
  Ahead ahead;
};

struct BlockLoop {
  void (*run)(const Block& block);
  /// Copies rows of whole vectors end to end.
  void (*pack)(const float* from, int64_t row_stride, float* to, int64_t rows, int64_t columns);
  int64_t lanes;
  int64_t panel_width;  ///< The most columns whose sums are in registers at once.
  int64_t most_depth;   ///< Of a block, so that its panels stay in the cache that they are meant for.
};
BlockLoop block_loop();

// ---- depthwise_loops.cpp

/// One row of results of a convolution in which each group of channels has as many filters.
struct DepthwiseRow {
  static constexpr int64_t block = 16;  ///< A whole number of vectors, and of groups.

  /// Among a tap's weights, that which takes `channel` to the filter `channel` ^ `turn`.
  int64_t weight_offset(int64_t channel, int64_t turn) const {
    return ((channel & -block) * group) + (turn * block) + (channel & (block - 1));
  }

  std::span<const float* const> rows;  ///< Those under the window, less the padding; channels are innermost.
  const float* weights;                ///< [rows, taps, weight_stride]
  int64_t weight_stride;               ///< A whole number of vectors.
  int64_t channels;
  int64_t group;  ///< The channels in each.
  int64_t width;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  int64_t results;
};
using DepthwiseLoop = void (*)(const DepthwiseRow& row, const Target& out);
/// Null unless the groups are single channels, or fill a vector evenly.
DepthwiseLoop depthwise_loop(int64_t group);

// ---- winograd_loops.cpp

/// Winograd's transforms for 3x3 filters, between a tile and the planes in which the convolution is a plain
/// product. core/ir/winograd.h counts the planes. They are `plane` elements apart, and hold whole vectors.
struct WinogradLoops {
  /// From nine runs of `count` weights, one for each tap, and then two runs for their filters: a scale of at
  /// least 1 that brings tiny weights near 1, and the share of its lower bound that the filter is trusted
  /// with.
  void (*weights)(const float* taps, int64_t count, float* planes, int64_t plane);
  /// `pixels` points to the channels of each pixel under the tile, row by row. Only the first `height` by
  /// `width` results are wanted.
  void (*data)(const float* const* pixels, int64_t channels, float* planes, int64_t plane, int64_t height,
               int64_t width);
  /// Whether the method cannot be trusted with some filter, for the first `height` by `width` results.
  /// `planes` starts after the method's own. Its first row is left with 1 for each such filter, and 0 for the
  /// others.
  bool (*doubts)(float* planes, int64_t plane, int64_t filters, int64_t channels, int64_t height,
                 int64_t width);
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
