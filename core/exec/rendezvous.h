// Each Send meets its Recv here. Either may come first, and neither waits: the second does the work.
#pragma once

#include <atomic>
#include <vector>

#include "core/base/id.h"

namespace graphrun {

class Rendezvous {
 public:
  enum class Side : uint8_t { nobody, send, recv };

  explicit Rendezvous(size_t transfers) : slots_(transfers) {}

  /// Returns true to the second of the two, which then sees all that the first did, and empties the slot.
  bool arrive(TransferId transfer, Side side) {
    std::atomic<Side>& slot = slots_[transfer.index()];
    if (slot.exchange(side, std::memory_order_acq_rel) == Side::nobody) return false;
    slot.store(Side::nobody, std::memory_order_relaxed);
    return true;
  }

  /// Returns which side is waiting now, for a report from any thread.
  Side waiting(TransferId transfer) const { return slots_[transfer.index()].load(std::memory_order_relaxed); }

 private:
  std::vector<std::atomic<Side>> slots_;
};

}  // namespace graphrun
