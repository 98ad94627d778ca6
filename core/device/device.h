// What a device implements. A CPU's kernels run on the pool's threads; an asynchronous device's are
// queued on its streams, and their completion is found by polling events.
#pragma once

#include <exception>
#include <memory>
#include <optional>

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

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;

  /// Whether all that was queued before its latest record has ended, well or not. Never blocks.
  virtual bool done() = 0;
};

/// Work that runs in order. Any thread may queue it, and no call blocks.
class Stream {
 public:
  virtual ~Stream() = default;

  /// `buffers` must stay as it is until the kernel has run.
  virtual void launch(Kernel& kernel, std::byte* const* buffers, Ticket ticket) = 0;

  /// Either side may be the host's memory, or another device's of the same kind.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes, Ticket ticket) = 0;

  virtual void record(Event& event) = 0;

  /// Later work waits for the latest record of `event` so far.
  virtual void wait(Event& event) = 0;

  /// The origin of what is running now, if the device can tell.
  virtual OriginId running() const = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceSpec& spec() const = 0;
  virtual Memory allocate(int64_t bytes) = 0;
  virtual std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) = 0;

  /// Between the host and this device, outside any step. It returns when the bytes have arrived.
  virtual void copy_now(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  // Only for an asynchronous device.

  /// Once `cancellation` is requested or the device has a fault, the stream skips its kernels and
  /// copies, but its events still complete.
  virtual std::unique_ptr<Stream> make_stream(const Cancellation& /*cancellation*/) {
    GRAPHRUN_UNREACHABLE();
  }
  virtual std::unique_ptr<Event> make_event() { GRAPHRUN_UNREACHABLE(); }
  virtual std::optional<DeviceFault> fault() { return std::nullopt; }
};

using Devices = IdVector<DeviceId, std::unique_ptr<Device>>;

}  // namespace graphrun
