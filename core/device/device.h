// What a device implements. A CPU's kernels run on the pool's threads; an asynchronous device's are
// queued on its streams, and their completion is found by polling events.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/base/memory.h"
#include "core/device/kernel.h"
#include "core/device/spec.h"

namespace graphrun {

/// When queued work ran, by the host's clock. It is filled in before any later event completes.
struct Interval {
  Clock::time_point start;
  Clock::time_point end;
};

/// Goes with each piece of queued work.
struct Ticket {
  OriginId origin;             ///< Whom to blame if it fails or hangs.
  Interval* timing = nullptr;  ///< Null if nobody is timing it.
};

/// The first failure of queued work.
struct DeviceFault {
  OriginId origin;
  std::exception_ptr error;
};

/// The streams of one request share this. Any thread may call any member.
class StreamStatus {
 public:
  Cancellation cancellation;

  /// Keeps the fault if it is the first.
  void set_fault(DeviceFault fault) {
    const std::scoped_lock lock(mutex_);
    if (faulted()) return;
    fault_ = std::move(fault);
    faulted_.store(true, std::memory_order_release);
  }

  bool faulted() const { return faulted_.load(std::memory_order_acquire); }
  std::optional<DeviceFault> fault() const { return faulted() ? std::optional(fault_) : std::nullopt; }

 private:
  std::atomic<bool> faulted_ = false;
  std::mutex mutex_;
  DeviceFault fault_;
};

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;

  /// Whether all that was queued before its latest record has ended, well or not. Never blocks.
  virtual bool done() = 0;
};

class Device;

/// Bytes on their way between two devices, of which one may be a CPU.
struct Copy {
  Device* destination;
  std::byte* to;
  Device* source;
  const std::byte* from;
  int64_t bytes;
};

/// Work that runs in order. Any thread may queue it. No call waits for the device or throws: what goes
/// wrong becomes the fault that Device::fault() returns.
class Stream {
 public:
  virtual ~Stream() = default;

  /// `buffers` must stay as it is until the kernel has run.
  virtual void launch(Kernel& kernel, std::byte* const* buffers, Ticket ticket) = 0;

  /// One side is this stream's device. Bytes for the host have arrived once a later event is done.
  virtual void copy(const Copy& copy, Ticket ticket) = 0;

  virtual void record(Event& event) = 0;

  /// Later work waits for the latest record of `event` so far.
  virtual void wait(Event& event) = 0;

  /// The origin of what is running now, if the device can tell.
  virtual OriginId running() const = 0;
};

/// One kernel of a CapturedGraph.
struct Launch {
  Kernel* kernel;
  std::byte* const* buffers;  ///< The addresses in it never change once the graph has run.
  OriginId origin;
  Stream* stream;
  std::vector<int> after;  ///< Earlier launches, on other streams, that it waits for.
};

/// Kernels that are always queued together, so that a device can record them once and replay them.
class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;

  /// As one piece of work on the first launch's stream, under Stream's rules. `timings` is null, or has
  /// an entry for each launch.
  virtual void launch(Interval* timings) = 0;
};

/// Devices that combine a value from each, and all get the same bits.
class Communicator {
 public:
  struct Share {
    Stream* stream;
    std::byte* to;
    const std::byte* from;
    Ticket ticket;
  };

  virtual ~Communicator() = default;

  /// Queues each member's share, in the members' order, under Stream's rules.
  virtual void all_reduce(std::span<const Share> shares, DType dtype, int64_t count, Combiner combiner) = 0;
};

/// Only one thread at a time compiles or links. Any thread may make the other calls.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceSpec& spec() const = 0;
  virtual Memory allocate(int64_t bytes) = 0;
  virtual std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) = 0;

  /// Finishes the kernels compiled since the last call, side by side. None may run before this.
  virtual void link(Parallel& /*parallel*/) {}

  // From and to the host, outside any step. They return when the bytes have arrived.
  virtual void upload(std::byte* to, const std::byte* from, int64_t bytes) { std::copy_n(from, bytes, to); }
  virtual void download(std::byte* to, const std::byte* from, int64_t bytes) { std::copy_n(from, bytes, to); }

  // Only for an asynchronous device.

  /// Once the status is cancelled or there is a fault, the stream skips its kernels and copies, but its
  /// events still complete.
  virtual std::unique_ptr<Stream> make_stream(StreamStatus& /*status*/) { GRAPHRUN_UNREACHABLE(); }
  virtual std::unique_ptr<Event> make_event() { GRAPHRUN_UNREACHABLE(); }

  /// Returns the first failure of the streams that share `status`. A device that cannot tell one request's
  /// failure from another's returns its own, until recover().
  virtual std::optional<DeviceFault> fault(const StreamStatus& status) { return status.fault(); }

  /// Undoes interrupt() and forgets the device's own fault, if it can. No request may be running.
  virtual void recover() {}

  /// From any thread, when the run is given up: ends the kernels that only wait. It takes no lock, since a
  /// thread that is queueing work behind them may be stuck until then.
  virtual void interrupt() {}

  /// Only for a device that `replays`. The streams are its own.
  virtual std::unique_ptr<CapturedGraph> make_captured_graph(std::span<const Launch> /*launches*/) {
    GRAPHRUN_UNREACHABLE();
  }

  /// Only for distinct devices that have `collective_types`. This one is the first of them.
  virtual std::shared_ptr<Communicator> communicator(std::span<Device* const> /*members*/) {
    GRAPHRUN_UNREACHABLE();
  }
};

using Devices = IdVector<DeviceId, std::unique_ptr<Device>>;

}  // namespace graphrun
