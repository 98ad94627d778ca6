// The work that has run, and the search for races in it. Only the clocks decide what is a race, never the
// order in which the work happened to run.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tests/cuda/fake/driver/clock.h"
#include "tests/cuda/fake/driver/memory.h"

namespace fake {

/// Of host addresses.
struct Range {
  uintptr_t begin;
  uintptr_t end;
};

/// The bytes that a piece of work touched.
struct Footprint {
  std::vector<Range> reads;
  std::vector<Range> writes;
  std::vector<Range> atomics;  ///< These do not race with one another.
};

struct Deed {
  std::string name;
  int device;
  bool is_copy;
  size_t lane;
  Clock clock;  ///< Includes the deed itself.
  Footprint footprint;

  bool is_before(const Clock& other) const { return clock.at(lane) <= other.at(lane); }
};

class History {
 public:
  explicit History(const Memory& memory) : memory_(memory) {}

  /// Reports its races with earlier deeds, and notes in the ledger what could have run beside it.
  void add(Deed deed);

  /// Drops the first `count` deeds that a lane ever did, which all that is yet to run must come after.
  void forget(size_t lane, uint32_t count);

 private:
  /// A large set of this device's kernels, the deed among them, of which no two are ordered.
  size_t width_at(const Deed& deed) const;

  const Memory& memory_;
  std::deque<std::deque<Deed>> lanes_;
};

}  // namespace fake
