#include "devices/cpu/shares.h"

#include <algorithm>

namespace graphrun::cpu {

void Shares::run(Parallel& parallel, int64_t count, int64_t group, Body body) {
  const int64_t parts = threads();
  if (parts == 1 || count == 1) {
    for (int64_t begin = 0; begin < count; begin += group) body(begin, std::min(begin + group, count), 0);
    return;
  }
  for (int64_t part = 0; part < parts; ++part) {
    shares_[part].left = {count * part / parts, count * (part + 1) / parts};
    shares_[part].begun = false;
  }
  parallel.run(parts, threads(), [&](int64_t part, int lane) {
    do {
      for (Range range; (range = take(shares_[part], group)).size() > 0;) body(range.begin, range.end, lane);
    } while (refill(part, group));
  });
}

/// Near its end a share is taken in ever smaller pieces, so that the threads finish together.
Shares::Range Shares::take(Share& share, int64_t group) {
  const std::scoped_lock lock(share.mutex);
  share.begun = true;
  const int64_t begin = share.left.begin;
  share.left.begin += std::min(group - begin % group, ceil_div(share.left.size(), 2));
  return {begin, share.left.begin};
}

bool Shares::refill(size_t index, int64_t group) {
  for (size_t k = 1; k < shares_.size(); ++k) {
    Share& other = shares_[(index + k) % shares_.size()];
    std::unique_lock lock(other.mutex);
    if (other.left.size() == 0) continue;
    // Its thread may be busy with another node, and never come.
    int64_t middle = other.begun ? other.left.begin + other.left.size() / 2 : other.left.begin;
    if (other.begun && other.left.size() >= 2 * group) middle = round_up(middle, group);
    const Range taken{middle, std::exchange(other.left.end, middle)};
    lock.unlock();
    const std::scoped_lock own(shares_[index].mutex);
    shares_[index].left = taken;
    return true;
  }
  return false;
}

}  // namespace graphrun::cpu
