// These are the innermost loops of Pool and RegionPool. As in loops.h, each function here returns the best
// version for this processor.
#pragma once

#include <array>

#include "core/ir/region_taps.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

/// A pass combines the taps of a window, for a grid of rows of adjoining results. Steps count elements.
struct PoolPass {
  struct Axis {
    int64_t count = 1;
    int64_t from = 0;
    int64_t to = 0;
  };

  const std::byte* x;
  std::byte* out;
  std::span<const int64_t> taps;  ///< These are the offsets in `x` for the first result.
  Axis outer;
  Axis inner;
  int64_t width;
  /// An average is the sum times a share: 1 over the number of its terms. For float64, whose results that
  /// would round twice, the "share" is that number, and the sum is divided by it.
  double share = 1;
  const double* shares = nullptr;  ///< If it is set, each column has this further share.
};

/// Between two passes, the totals are of total_type().
struct PoolLoops {
  using Loop = void (*)(const PoolPass& pass);

  Loop whole;   ///< It does everything in one pass.
  Loop first;   ///< It gives totals.
  Loop second;  ///< It takes totals.
  /// It is like `second`, but each result's taps are two elements after the last's. It may read one more.
  Loop second_halving;
};
PoolLoops pool_loops(Combiner combiner, DType dtype);

/// Computes all the channels of one bin of a RegionPool. `x` is a channels-last image that is `width` wide.
template <typename T>
using BinLoop = void (*)(const T* x, int64_t width, int64_t channels, std::span<const RegionTap<T>> down,
                         std::span<const RegionTap<T>> across, T start, T* out);

struct BinLoops {
  BinLoop<float> of_float;
  BinLoop<double> of_double;
};
BinLoops bin_loops(Combiner combiner);

}  // namespace graphrun::cpu
