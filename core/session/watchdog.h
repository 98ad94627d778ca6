// A watchdog is a thread that sleeps until a step has run too long.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "core/base/cancellation.h"

namespace graphrun {

class Watchdog {
 public:
  /// `expired` is called at most once, on the watchdog's thread. If the step has still not ended a while
  /// after that, because some kernel cannot be stopped, so is `stuck`.
  Watchdog(Clock::duration limit, std::function<void()> expired, std::function<void()> stuck);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  void step_started() { deadline_.store(Clock::now() + limit_); }

  /// Returns whether the step ended in time. If it did not, `expired` may still be called.
  bool step_ended() {
    const Clock::time_point deadline = deadline_.exchange(Clock::time_point::max());
    return Clock::now() < deadline;
  }

 private:
  void watch(const std::function<void()>& expired, const std::function<void()>& stuck);

  Clock::duration limit_;
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
  Cancellation dismissed_;
  std::thread thread_;
};

}  // namespace graphrun
