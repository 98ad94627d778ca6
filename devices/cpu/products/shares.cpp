#include "devices/cpu/products/shares.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <span>

namespace graphrun::cpu {
namespace {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

struct alignas(64) Share {
  Range left;
  bool begun = false;
  std::mutex mutex;
};

/// Near its end a share is taken in ever smaller pieces, so that the threads finish together.
Range take(Share& share, int64_t group) {
  const std::scoped_lock lock(share.mutex);
  share.begun = true;
  const int64_t begin = share.left.begin;
  share.left.begin += std::min(group - begin % group, ceil_div(share.left.size(), 2));
  return {begin, share.left.begin};
}

/// Steals some of another share's work for the share `index`. Returns false if no share has any left.
bool refill(std::span<Share> shares, size_t index, int64_t group) {
  for (size_t k = 1; k < shares.size(); ++k) {
    Share& other = shares[(index + k) % shares.size()];
    std::unique_lock lock(other.mutex);
    if (other.left.size() == 0) continue;
    // A share that has not begun is taken whole, as its thread may be busy with another node and never come.
    int64_t middle = other.begun ? other.left.begin + other.left.size() / 2 : other.left.begin;
    if (other.begun && other.left.size() >= 2 * group) middle = round_up(middle, group);
    const Range taken{middle, std::exchange(other.left.end, middle)};
    lock.unlock();
    const std::scoped_lock own(shares[index].mutex);
    shares[index].left = taken;
    return true;
  }
  return false;
}

}  // namespace

void share_out(Parallel& parallel, int threads, int64_t count, int64_t group,
               FunctionRef<void(int64_t begin, int64_t end, int lane)> body) {
  if (threads == 1 || count == 1) {
    for (int64_t begin = 0; begin < count; begin += group) body(begin, std::min(begin + group, count), 0);
    return;
  }
  // The shares live on the stack, and only those in use are initialised.
  constexpr int most_shares = 256;
  alignas(Share) std::array<std::byte, most_shares * sizeof(Share)> storage;
  const int parts = std::min(threads, most_shares);
  const std::span shares(reinterpret_cast<Share*>(storage.data()), parts);
  for (int64_t part = 0; part < parts; ++part)
    std::construct_at(&shares[part])->left = {count * part / parts, count * (part + 1) / parts};
  parallel.run(parts, parts, [&](int64_t part, int lane) {
    do {
      for (Range range; (range = take(shares[part], group)).size() > 0;) body(range.begin, range.end, lane);
    } while (refill(shares, part, group));
  });
}

}  // namespace graphrun::cpu
