// Ctrl-C and SIGTERM. By default either ends the process at once, with status 130.
#pragma once

#include <functional>

namespace graphrun::cli {

/// Call it before any thread is started.
void catch_interrupts();

/// While it lives, a signal calls `stop` on another thread, and the process gets a moment to end by itself.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> stop);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();
};

}  // namespace graphrun::cli
