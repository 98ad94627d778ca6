// Ranks are the processes that run one graph together. All have the same plan, and each runs its projection.
// Whoever implements this brings the transport; the core knows only these calls.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/device/device.h"
#include "core/plan/projection.h"

namespace graphrun {

/// A rank that has cores of its own polls without a pause for this long. A transfer moves only while it is
/// polled, and after this long a pause adds about 1%.
inline constexpr std::chrono::milliseconds rank_spin_time{25};

/// An exchange moves bytes between ranks in every step. Once it is made, running it allocates nothing.
class Exchange : public Event {
 public:
  /// Any thread may call this, once the last start is done(). It does not wait for another rank.
  virtual void start(std::byte* to, const std::byte* from) = 0;
};

class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Rank 0 has cpu:0, the inputs and the outputs.
  bool is_first() const { return rank() == 0; }

  /// Makes one of a projection's exchanges. The members of collectives make them in the same order.
  virtual std::unique_ptr<Exchange> make_exchange(const PlannedExchange& planned) = 0;

  // One thread makes these calls, between steps, and they wait. Every rank makes the first three in the same
  // order.

  /// Returns what each rank gives, in the order of the ranks.
  virtual std::vector<std::string> all_gather(std::string_view own) = 0;

  /// Gives every rank the bytes of rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  virtual void barrier() = 0;
  virtual void send(int to, std::span<const std::byte> bytes) = 0;
  virtual void receive(int from, std::span<std::byte> bytes) = 0;

  /// From now on, one of those calls that waits longer than this abandons the run.
  virtual void limit_waits(Clock::duration limit) = 0;

  /// Reports the error and ends every rank, from any thread. Nothing is unwound, since the transport may
  /// still be writing to the arenas. Only a process that runs alone returns, and reports the error as usual.
  virtual void abandon(const Error& error) = 0;
};

/// Returns the ranks of a process that runs alone. It has no state, and any thread may use it.
Ranks& one_process();

}  // namespace graphrun
