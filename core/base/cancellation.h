// A Cancellation is a request to stop. Running code can test it cheaply, or sleep until it comes.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace graphrun {

using Clock = std::chrono::steady_clock;

inline double microseconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double, std::micro>(end - start).count();
}

inline Clock::duration from_microseconds(double microseconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double, std::micro>(microseconds));
}

/// Any thread may call any member.
class Cancellation {
 public:
  bool requested() const { return requested_.load(std::memory_order_relaxed); }

  void request() {
    const std::scoped_lock lock(mutex_);
    requested_.store(true, std::memory_order_relaxed);
    woken_.notify_all();
  }

  void reset() { requested_.store(false, std::memory_order_relaxed); }

  /// Returns early if a stop is requested.
  void sleep_until(Clock::time_point deadline) const {
    std::unique_lock lock(mutex_);
    woken_.wait_until(lock, deadline, [&] { return requested(); });
  }

 private:
  std::atomic<bool> requested_ = false;
  mutable std::mutex mutex_;
  mutable std::condition_variable woken_;
};

}  // namespace graphrun
