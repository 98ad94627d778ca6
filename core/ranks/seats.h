// One machine made of all the ranks' own: their devices, and each one's share of its host's cores.
#pragma once

#include <string>
#include <vector>

#include "core/exec/ranks.h"
#include "core/planner/options.h"

namespace graphrun {

/// Where a rank runs.
struct Seat {
  std::string host;
  std::string kernel;           ///< The same for ranks that have the same processors, even in containers.
  std::vector<int> processors;  ///< Those that it may use, with neighbours next to each other.
  int cores = 1;                ///< Fewer than those, if its host has a quota.
  bool crowded = false;         ///< There are not enough for all the ranks, so none should spin.
};

/// Narrows the seats so that no two ranks have a processor or a part of a quota in common, where there are
/// enough to go round.
std::vector<Seat> share_cores(std::vector<Seat> seats);

/// Every rank's seat, narrowed.
std::vector<Seat> take_seats(Ranks& ranks, const Seat& own);

/// Gives `machine`, which is this rank's alone, the devices of all. Its cores and its memory become the
/// least that a rank has, since they shape the plan.
void join_machines(Ranks& ranks, Machine& machine);

}  // namespace graphrun
