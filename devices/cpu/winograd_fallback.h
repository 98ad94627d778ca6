// Computes by the definition those results of a 3x3 convolution that Winograd's method cannot be trusted
// with.
//
// They are a product of the chosen filters, read as they were given, by the windows of a few places. So no
// second packed copy of the weights is kept, and the cost follows the number of filters that need it.
#pragma once

#include <array>
#include <span>

#include "devices/cpu/multiplier.h"

namespace graphrun::cpu {

class WinogradFallback {
 public:
  /// One place of the result.
  struct Place {
    std::array<const float*, 9> window;  ///< The channels of each pixel, row by row.
    const float* doubts;                 ///< For each filter, not 0 if its result is wanted.
    float* out;                          ///< Where the first filter's result goes.
  };

  static constexpr int64_t most_places = 16;

  explicit WinogradFallback(const Operand& weights);

  int64_t scratch_bytes() const;

  /// Stores only the results that are wanted. Their bits do not depend on the other places.
  void run(std::span<const Place> places, std::byte* scratch) const;

 private:
  static constexpr int64_t most_filters = 8;

  int64_t depth() const { return 9 * channels_; }
  void gather_windows(std::span<const Place> places, float* pixels, float* windows) const;
  void gather_filter(int64_t filter, float* terms) const;

  Operand weights_;
  int64_t channels_;
  Multiplier multiplier_;
  CopyLoop copy_ = copy_loop(DType::float32);
};

}  // namespace graphrun::cpu
