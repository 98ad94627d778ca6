#include "devices/cuda/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace graphrun::cuda {
namespace {

int64_t size_class(int64_t bytes) {
  constexpr uint64_t page = 4096;
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, page)));
}

}  // namespace

Memory Staging::take(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::vector<Memory>& spare = spare_[size_class(bytes)];
  if (spare.empty()) return context_.allocate_pinned(size_class(bytes));
  Memory buffer = std::move(spare.back());
  spare.pop_back();
  return buffer;
}

void Staging::give_back(Memory buffer, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  spare_[size_class(bytes)].push_back(std::move(buffer));
}

}  // namespace graphrun::cuda
