// Lets a kernel spread its work over threads, without knowing who owns them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/base/checked.h"

namespace graphrun {

/// A FunctionRef borrows a callable without allocating. It must not outlive that callable.
template <typename Signature>
class FunctionRef;

template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename F>
    requires(!std::is_same_v<F, FunctionRef>)
  FunctionRef(const F& f)
      : target_(&f), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const F*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(target_, std::forward<Args>(args)...); }

 private:
  const void* target_;
  Result (*call_)(const void*, Args...);
};

class Parallel {
 public:
  using Body = FunctionRef<void(int64_t part, int lane)>;

  virtual ~Parallel() = default;

  /// Calls `body` once for each part in [0, parts), on at most `threads` threads, the caller's among
  /// them. Calls that overlap have different lanes, all below `threads`, so a lane can own scratch
  /// memory. Parts must not wait for each other: one thread may run them all. If parts throw, one of
  /// the exceptions is rethrown here. `body` must not call run().
  virtual void run(int64_t parts, int threads, Body body) = 0;
};

/// Runs everything on the caller's thread.
class Serial final : public Parallel {
 public:
  void run(int64_t parts, int /*threads*/, Body body) override {
    for (int64_t part = 0; part < parts; ++part) body(part, 0);
  }
};

/// Covers [0, count) with calls of body(begin, end, lane). Ranges start at multiples of `grain`, the
/// least work that is worth a thread.
template <typename Body>
void parallel_ranges(Parallel& parallel, int threads, int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  if (threads <= 1 || count <= grain) return body(int64_t{0}, count, 0);
  // Each thread gets a few parts, so that a late or slow thread does not hold up the rest.
  constexpr int64_t parts_per_thread = 4;
  const int64_t size = round_up(ceil_div(count, threads * parts_per_thread), grain);
  parallel.run(ceil_div(count, size), threads,
               [&](int64_t part, int lane) { body(part * size, std::min(count, (part + 1) * size), lane); });
}

}  // namespace graphrun
