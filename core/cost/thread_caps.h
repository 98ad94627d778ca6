// Idle workers join any kernel that has room, so a short branch can hold the cores that a long one needs; and
// a kernel wastes less on fewer threads. This finds, by simulation, a cap on each kernel's threads.
#pragma once

#include <cstddef>
#include <vector>

#include "core/cost/simulator.h"

namespace graphrun {

/// The jobs [first, end), which may overlap with each other in time, but with no other jobs.
struct Fork {
  size_t first = 0;
  size_t end = 0;
  double before_us = 0;
  double after_us = 0;
  /// It holds the new `threads` of each kernel of an offered job that had more than one, in order.
  std::vector<int> caps;
};

/// Returns the forks that end sooner with caps on their kernels. Branches get threads in proportion to their
/// work; if `thorough`, a search then goes on from there. The same jobs always give the same caps.
std::vector<Fork> cap_threads(const std::vector<SimulatedJob>& jobs, const SimulatedPool& pool,
                              bool thorough);

}  // namespace graphrun
