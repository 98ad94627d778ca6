#include "tests/cuda/fake/driver/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "tests/cuda/fake/driver/ledger.h"
#include "tests/cuda/fake/fake.h"

namespace fake {
namespace {

struct Touch {
  std::vector<Range> Footprint::* ranges;
  const char* verb;
  bool races_with_itself;
};

constexpr std::array<Touch, 3> touches = {{
    {&Footprint::writes, "writes", true},
    {&Footprint::reads, "reads", false},
    {&Footprint::atomics, "updates", false},
}};

/// Both are sorted by their starts.
std::optional<uintptr_t> first_overlap(const std::vector<Range>& a, const std::vector<Range>& b) {
  for (size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    if (a[i].end <= b[j].begin) {
      ++i;
    } else if (b[j].end <= a[i].begin) {
      ++j;
    } else {
      return std::max(a[i].begin, b[j].begin);
    }
  }
  return std::nullopt;
}

void report_race(const Deed& a, const Deed& b, const Memory& memory) {
  for (const Touch& one : touches) {
    for (const Touch& other : touches) {
      if (&one == &other && !one.races_with_itself) continue;
      const auto address = first_overlap(a.footprint.*one.ranges, b.footprint.*other.ranges);
      if (!address) continue;
      return violation(fmt::format("race: {} (lane {}) {} and {} (lane {}) {} {}, and nothing orders them",
                                   a.name, a.lane, one.verb, b.name, b.lane, other.verb,
                                   memory.describe(*address)));
    }
  }
}

}  // namespace

void History::add(Deed deed) {
  for (const Touch& touch : touches) std::ranges::sort(deed.footprint.*touch.ranges, {}, &Range::begin);
  bool overlapped = false;
  for (const std::deque<Deed>& lane : lanes_) {
    for (auto other = lane.rbegin(); other != lane.rend() && !other->is_before(deed.clock); ++other) {
      report_race(*other, deed, memory_);
      overlapped |= other->is_copy != deed.is_copy;
    }
  }
  const size_t width = deed.is_copy ? 0 : width_at(deed);
  with_ledger([&](Ledger& ledger) {
    ledger.widest = std::max(ledger.widest, width);
    ledger.copies_overlapped |= overlapped;
  });
  if (deed.lane >= lanes_.size()) lanes_.resize(deed.lane + 1);
  lanes_[deed.lane].push_back(std::move(deed));
}

size_t History::width_at(const Deed& deed) const {
  // Each lane puts forward its last candidate. One that comes after another lane's steps back.
  std::vector<std::vector<const Deed*>> candidates;
  for (const std::deque<Deed>& lane : lanes_) {
    std::vector<const Deed*> beside;
    for (auto other = lane.rbegin(); other != lane.rend() && !other->is_before(deed.clock); ++other) {
      if (!other->is_copy && other->device == deed.device) beside.push_back(&*other);
    }
    std::ranges::reverse(beside);
    if (!beside.empty()) candidates.push_back(std::move(beside));
  }
  for (bool settled = false; !std::exchange(settled, true);) {
    for (auto& late : candidates) {
      for (const auto& early : candidates) {
        while (&early != &late && !early.empty() && !late.empty() &&
               early.back()->is_before(late.back()->clock)) {
          late.pop_back();
          settled = false;
        }
      }
    }
  }
  return 1 + std::ranges::count_if(candidates, [](const auto& lane) { return !lane.empty(); });
}

void History::forget(size_t lane, uint32_t count) {
  if (lane >= lanes_.size()) return;
  std::deque<Deed>& deeds = lanes_[lane];
  while (!deeds.empty() && deeds.front().clock.at(lane) <= count) deeds.pop_front();
}

}  // namespace fake
