// A shared loop is one thread's parallel-for, which idle threads may join while it lasts.
#pragma once

#include <atomic>
#include <exception>

#include "core/base/parallel.h"

namespace graphrun {

class SharedLoop {
 public:
  // The owner calls these, in this order.

  /// Offers `seats` places to helpers. `body` must live until finish() returns.
  void open(int64_t parts, int seats, const Parallel::Body& body);

  /// Runs parts until there are none left, waits for the helpers, and rethrows the first exception.
  void finish();

  // Any other thread may call these.

  bool has_seat() const { return seats_.load() > 0; }

  /// Takes a seat and returns its lane, or returns 0 if there is none. With a seat, help() must follow.
  int take_seat();

  /// The owner's finish() does not return before `before_leaving` has.
  void help(int lane, FunctionRef<void()> before_leaving = [] {});

 private:
  void run_parts(int lane);

  alignas(64) std::atomic<int> seats_ = 0;
  // A helper reads these only once it has a seat, and the owner changes them only once all have left.
  const Parallel::Body* body_ = nullptr;
  int64_t parts_ = 0;
  int offered_ = 0;
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  std::atomic<int64_t> taken_ = 0;
  std::atomic<int64_t> last_ = 0;  ///< It is the lowest part that a helper has taken.
  std::atomic<int> left_ = 0;
};

}  // namespace graphrun
