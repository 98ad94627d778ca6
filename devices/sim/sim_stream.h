// The simulated GPU's streams and events.
#pragma once

#include <atomic>

#include "devices/sim/sim_device.h"

namespace graphrun::sim {

/// What a device's streams share. Any thread may call any member.
class DeviceState {
 public:
  explicit DeviceState(const Options& options) : options_(options) {}

  const Options& options() const { return options_; }

  /// Counts a launch or a copy, and throws if it is the one that is to fail.
  void count_operation();

 private:
  Options options_;
  std::atomic<int64_t> operations_ = 0;
};

/// `identity` sets it apart from other streams when they are shuffled.
std::unique_ptr<Stream> make_stream(DeviceState& device, StreamStatus& status, uint64_t identity);

std::unique_ptr<Event> make_event();

}  // namespace graphrun::sim
