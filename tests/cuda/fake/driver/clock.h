// Vector clocks. A lane is a sequence of work that runs in order: a stream, or a branch of a graph.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fake {

/// For each lane, how many of its pieces of work come before some point.
class Clock {
 public:
  uint32_t at(size_t lane) const { return lane < ticks_.size() ? ticks_[lane] : 0; }

  void raise(size_t lane, uint32_t tick) {
    if (lane >= ticks_.size()) ticks_.resize(lane + 1);
    ticks_[lane] = std::max(ticks_[lane], tick);
  }

  void tick(size_t lane) { raise(lane, at(lane) + 1); }

  void merge(const Clock& other) {
    for (size_t lane = other.ticks_.size(); lane-- > 0;) raise(lane, other.ticks_[lane]);
  }

  /// Whether all that comes before `other` comes before this too.
  bool covers(const Clock& other) const {
    for (size_t lane = 0; lane < other.ticks_.size(); ++lane) {
      if (at(lane) < other.ticks_[lane]) return false;
    }
    return true;
  }

 private:
  std::vector<uint32_t> ticks_;
};

}  // namespace fake
