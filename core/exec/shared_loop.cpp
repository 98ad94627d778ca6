#include "core/exec/shared_loop.h"

#include <thread>
#include <utility>

#include "core/exec/parker.h"

namespace graphrun {

void SharedLoop::open(int64_t parts, int seats, const Parallel::Body& body) {
  body_ = &body;
  parts_ = parts;
  offered_ = seats;
  taken_.store(1, std::memory_order_relaxed);
  last_.store(parts, std::memory_order_relaxed);
  left_.store(0, std::memory_order_relaxed);
  seats_.store(seats);
}

void SharedLoop::finish() {
  run_parts(0);
  const int helpers = offered_ - seats_.exchange(0);
  constexpr int spins_before_yielding = 4096;
  for (int spins = 0; left_.load(std::memory_order_acquire) != helpers;) {
    if (spins < spins_before_yielding) {
      ++spins;
      relax();
    } else {
      std::this_thread::yield();
    }
  }
  if (!failed_.load(std::memory_order_relaxed)) return;
  failed_.store(false, std::memory_order_relaxed);
  std::rethrow_exception(std::exchange(error_, nullptr));
}

int SharedLoop::take_seat() {
  int seats = seats_.load();
  while (seats > 0 && !seats_.compare_exchange_weak(seats, seats - 1)) {
  }
  return seats;
}

void SharedLoop::help(int lane, FunctionRef<void()> before_leaving) {
  run_parts(lane);
  before_leaving();
  left_.fetch_add(1, std::memory_order_release);
}

/// The owner goes up from part 0 and the helpers come down from the last, so that from one kernel to the next
/// a thread tends to meet the same rows.
void SharedLoop::run_parts(int lane) {
  int64_t next = 0;
  try {
    if (lane == 0) (*body_)(next++, lane);
    while (taken_.fetch_add(1, std::memory_order_relaxed) < parts_)
      (*body_)(lane == 0 ? next++ : last_.fetch_sub(1, std::memory_order_relaxed) - 1, lane);
  } catch (...) {
    taken_.store(parts_, std::memory_order_relaxed);
    if (!failed_.exchange(true, std::memory_order_relaxed)) error_ = std::current_exception();
  }
}

}  // namespace graphrun
