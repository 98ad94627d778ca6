// Locates the fault when some of a graph's values differ from a reference.
#pragma once

#include "core/check/expect.h"
#include "core/workload/workload.h"

namespace graphrun {

struct FirstMismatch {
  OriginId item;  ///< The node or input that made the earliest wrong value.
  /// These nodes lead from correct values to `item`, and the reference has no value for them. The fault is in
  /// `item` or in one of them. The nearest comes first.
  std::vector<OriginId> unchecked;
};

/// `comparisons` are those of the workload's `also_fetched`. Returns nothing if they all passed.
std::optional<FirstMismatch> find_first_mismatch(const Workload& workload,
                                                 std::span<const Comparison> comparisons);

}  // namespace graphrun
