// The times of many steps, in bounded memory.
#pragma once

#include <cstdint>
#include <vector>

namespace graphrun {

class Latencies {
 public:
  void add(double microseconds);

  int64_t count() const { return count_; }
  double min() const { return min_; }
  double max() const { return max_; }
  double mean() const { return count_ > 0 ? total_ / static_cast<double>(count_) : 0; }

  /// By nearest rank. Exact up to 131,072 steps, and from an even sample of them beyond.
  double percentile(double percent) const;

  /// All the times in order, or an even sample of `most`.
  std::vector<double> sample(size_t most) const;

 private:
  std::vector<double> kept_;  ///< Every `stride_`-th.
  int64_t stride_ = 1;
  int64_t count_ = 0;
  double min_ = 0;
  double max_ = 0;
  double total_ = 0;
};

}  // namespace graphrun
