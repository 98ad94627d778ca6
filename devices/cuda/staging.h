// Copies between a GPU and ordinary host memory go through pinned buffers, or they would not be asynchronous.
#pragma once

#include <array>
#include <vector>

#include "devices/cuda/context.h"

namespace graphrun::cuda {

/// Any thread may call any member.
class Staging {
 public:
  /// A longer copy goes in pieces, so that the GPU takes one while the host fills the next.
  static constexpr int64_t largest = int64_t{4} << 20U;

  explicit Staging(Context& context) : context_(context) {}

  /// Returns a buffer of at least `bytes`. Spare buffers are reused, so later steps pin no memory.
  Memory take(int64_t bytes);
  void give_back(Memory buffer, int64_t bytes);

 private:
  Context& context_;
  std::mutex mutex_;
  std::map<int64_t, std::vector<Memory>> spare_;  ///< The key is the size, a power of two.
};

}  // namespace graphrun::cuda
