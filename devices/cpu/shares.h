// Shares a range of work among threads, so that each goes through one long stretch of it in order: it can
// then fetch what comes next ahead of time, and meets the rows that it wrote in the kernel before. A thread
// that runs out takes over the far half of another's stretch.
#pragma once

#include <mutex>
#include <vector>

#include "core/base/parallel.h"

namespace graphrun::cpu {

/// For one run at a time.
class Shares {
 public:
  using Body = FunctionRef<void(int64_t begin, int64_t end, int lane)>;

  explicit Shares(int threads) : shares_(threads) {}

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Covers [0, count) with ranges that cross no multiple of `group`.
  void run(Parallel& parallel, int64_t count, int64_t group, Body body);

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
  };

  struct alignas(64) Share {
    std::mutex mutex;
    Range left;
    bool begun = false;
  };

  static Range take(Share& share, int64_t group);
  bool refill(size_t index, int64_t group);

  std::vector<Share> shares_;
};

}  // namespace graphrun::cpu
