// A parker puts one thread to sleep without ever missing the news that should wake it.
//
// The sleeper calls prepare(), looks once more for work, then calls cancel() or sleep(). The waker
// publishes its work, then calls wake(). With sequentially consistent accesses on both sides, either
// the sleeper sees the work or the waker sees the sleeper.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "core/base/cancellation.h"

namespace graphrun {

/// Tells the processor that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

class Parker {
 public:
  void prepare() { parked_.store(true); }
  void cancel() { parked_.store(false); }

  /// Sleeps until wake(), or for `limit` if there is one.
  void sleep(std::optional<Clock::duration> limit = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto woken = [&] { return !parked_.load(); };
    if (limit) {
      bell_.wait_for(lock, *limit, woken);
    } else {
      bell_.wait(lock, woken);
    }
    cancel();
  }

  /// Returns false if the thread was not parked, or another has woken it.
  bool wake() {
    if (!parked_.load() || !parked_.exchange(false)) return false;
    // Taking the lock puts this after the sleeper's test of the flag, or before it; never in between.
    const std::scoped_lock lock(mutex_);
    bell_.notify_one();
    return true;
  }

 private:
  std::atomic<bool> parked_ = false;
  std::mutex mutex_;
  std::condition_variable bell_;
};

}  // namespace graphrun
