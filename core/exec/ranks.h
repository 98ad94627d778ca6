// The processes that run one graph together. Each has the same plan, and runs its own devices' part of it.
// Whoever implements this brings the transport; the core knows only these calls.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/device/device.h"

namespace graphrun {

/// How long a rank that has cores of its own polls without a pause. A transfer moves only while it is polled,
/// and after this long a pause adds about 1%.
inline constexpr std::chrono::milliseconds rank_spin_time{25};

/// Bytes that go between ranks in every step. It is made while loading, and running it allocates nothing.
class Exchange : public Event {
 public:
  /// From any thread, and never before the last start is done(). It does not wait for another rank.
  virtual void start(std::byte* to, const std::byte* from) = 0;
};

/// One rank's share of a collective.
struct RankCollective {
  Collective::Kind kind = Collective::Kind::all_reduce;
  Combiner combiner = Combiner::sum;
  DType dtype = DType::float32;
  int64_t count = 0;           ///< The elements of the whole.
  std::vector<int> members;    ///< Ranks, in the order of their parts.
  std::vector<int64_t> parts;  ///< The elements of each member's part, unless it is an all_reduce.
  int lane = 0;                ///< The same members start the collectives of one lane in the same order.
};

class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Rank 0 has cpu:0, the inputs and the outputs.
  bool is_first() const { return rank() == 0; }

  // While loading. Sends meet receives of the same `tag` in order. `what` names the exchange if it fails.

  virtual std::unique_ptr<Exchange> make_send(std::vector<int> to, int tag, int64_t bytes,
                                              std::string what) = 0;
  virtual std::unique_ptr<Exchange> make_receive(int from, int tag, int64_t bytes, std::string what) = 0;

  /// Its members make their collectives in the same order.
  virtual std::unique_ptr<Exchange> make_collective(const RankCollective& collective, std::string what) = 0;

  // Between steps, from one thread. These wait. Every rank makes the first three calls in the same order.

  /// What each rank gives, by rank.
  virtual std::vector<std::string> share(std::string_view own) = 0;

  /// Gives every rank the bytes of rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  virtual void barrier() = 0;
  virtual void send(int to, std::span<const std::byte> bytes) = 0;
  virtual void receive(int from, std::span<std::byte> bytes) = 0;

  /// From now on, one of those calls that waits longer than this abandons the run.
  virtual void limit_waits(Clock::duration limit) = 0;

  /// From any thread: reports the error, and ends every rank. Nothing is unwound, since the transport may
  /// still be writing to the arenas.
  [[noreturn]] virtual void abandon(const Error& error) = 0;
};

}  // namespace graphrun
