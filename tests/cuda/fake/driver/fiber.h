// A function on a stack of its own, which can pause. swapcontext would make a system call at every switch,
// and a kernel switches for each of its threads.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fake {

/// One that is destroyed while paused is dropped, not unwound. Only one thread at a time may use fibers.
class Fiber {
 public:
  static constexpr size_t stack_bytes = size_t{256} << 10;

  Fiber() = default;
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() { drop_stack(); }

  /// The next resume() calls `body(argument)`.
  void start(void (*body)(void*), void* argument);

  /// Runs it until it pauses or returns. True if it returned.
  bool resume();

  /// From within: goes back to whoever resumed it.
  void pause();

  /// The lowest address of its stack.
  uintptr_t stack() const { return reinterpret_cast<uintptr_t>(stack_); }

 private:
  static void enter(Fiber* fiber);
  void drop_stack();

  std::byte* stack_ = nullptr;
  void* other_side_ = nullptr;  ///< The stack pointer of the fiber or its caller, whichever is not running.
  void (*body_)(void*) = nullptr;
  void* argument_ = nullptr;
};

}  // namespace fake
