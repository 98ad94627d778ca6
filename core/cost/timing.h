// How long a piece of work takes, by the number of threads that share it.
#pragma once

#include <algorithm>
#include <cmath>

namespace graphrun {

/// Each extra thread adds this much to a parallel-for: it joins, takes its parts and leaves, all by atomic
/// operations on the same few cache lines. The figure was measured for the second of two threads.
inline constexpr double join_us = 0.4;

/// Amdahl's law, with a price for each thread.
struct Timing {
  double alone_us = 0;   ///< This is the time on one thread.
  double serial_us = 0;  ///< On several threads, this part of the time is not shared.
  double shared_us = 0;  ///< On several threads, this part is divided among them.
  double floor_us = 0;   ///< No number of threads takes less than this.

  /// Returns the timing of work that threads cannot share.
  static Timing fixed(double us) { return {us, 0, 0, us}; }

  double on(int threads) const {
    if (threads <= 1) return alone_us;
    return std::max(floor_us, serial_us + shared_us / threads + join_us * (threads - 1));
  }

  /// Returns the number of threads, up to `most`, on which the work is quickest.
  int best_threads(int most) const {
    const auto fewer = static_cast<int>(std::clamp<double>(std::sqrt(shared_us / join_us), 1, most));
    int best = 1;
    for (const int count : {fewer, std::min(fewer + 1, most)}) best = on(count) < on(best) ? count : best;
    return best;
  }

  Timing scaled(double factor) const {
    return {alone_us * factor, serial_us * factor, shared_us * factor, floor_us * factor};
  }
};

}  // namespace graphrun
