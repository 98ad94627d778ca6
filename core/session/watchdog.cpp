#include "core/session/watchdog.h"

#include <algorithm>
#include <utility>

namespace graphrun {

Watchdog::Watchdog(Clock::duration limit, std::function<void()> expired, std::function<void()> stuck)
    : limit_(limit), thread_(&Watchdog::watch, this, std::move(expired), std::move(stuck)) {}

Watchdog::~Watchdog() {
  dismissed_.request();
  thread_.join();
}

void Watchdog::watch(const std::function<void()>& expired, const std::function<void()>& stuck) {
  constexpr std::chrono::seconds grace{1};
  // A step that starts during a sleep has its deadline after the sleep, so steps need not wake this thread.
  for (Clock::time_point now = Clock::now(); now < deadline_.load(); now = Clock::now()) {
    dismissed_.sleep_until(std::min(deadline_.load(), now + limit_));
    if (dismissed_.requested()) return;
  }
  expired();
  dismissed_.sleep_until(Clock::now() + grace);
  if (!dismissed_.requested() && deadline_.load() != Clock::time_point::max() && stuck) stuck();
}

}  // namespace graphrun
