// Where the fault lies, when some of a graph's values are not as a reference has them.
#pragma once

#include "core/engine/expect.h"
#include "core/engine/workload.h"

namespace graphrun {

struct Departure {
  OriginId item;  ///< What made the earliest value that is wrong.
  /// The nodes that lead to it from values that are right, and that the reference says nothing about. The
  /// fault is in `item` or in one of these. The nearest first.
  std::vector<OriginId> unchecked;
};

/// `comparisons` are those of the workload's `also_fetched`. Nothing if they all passed.
std::optional<Departure> first_departure(const Workload& workload, std::span<const Comparison> comparisons);

}  // namespace graphrun
