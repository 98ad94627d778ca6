// Finds the nodes that account for the difference in speed between two profiled runs.
#pragma once

#include "core/model/model.h"
#include "core/trace/estimate.h"

namespace graphrun {

struct ProfileRow {
  Strings nodes;  ///< The node that the kernel is named after comes first.
  std::string op;
  double step_us = 0;
};

struct NodeChange : PartTimes {
  Strings nodes;
  std::string op;

  double change_us() const { return after_us - before_us; }
};

/// Pairs the kernels of two runs. Kernels that share a node count as one, so the runs may be fused
/// differently.
std::vector<NodeChange> match_nodes(const std::vector<ProfileRow>& before,
                                    const std::vector<ProfileRow>& after);

/// Returns the fewest nodes, and at most ten, that account for nine tenths of the time that was lost or
/// gained; and all of that time, in microseconds.
std::pair<std::vector<NodeChange>, double> account_for(const Change& whole,
                                                       const std::vector<NodeChange>& all);

}  // namespace graphrun
