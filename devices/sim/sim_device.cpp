#include "devices/sim/sim_device.h"

#include <algorithm>
#include <utility>

#include "core/base/hash.h"
#include "devices/cpu/compile.h"
#include "devices/sim/sim_stream.h"

namespace graphrun::sim {
namespace {

class SimDevice final : public Device {
 public:
  SimDevice(DeviceSpec spec, const Options& options) : spec_(std::move(spec)), state_(options) {}

  const DeviceSpec& spec() const override { return spec_; }

  /// Fresh memory reads as NaN, or as -1, so that a use before a write shows in the results.
  Memory allocate(int64_t bytes) override {
    Memory memory = allocate_host(bytes);
    std::fill_n(memory.get(), bytes, std::byte{0xff});
    return memory;
  }

  std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) override {
    return cpu::compile(request, {parallel, weights_});
  }

  std::unique_ptr<Stream> make_stream(StreamStatus& status) override {
    return sim::make_stream(state_, status, hash_mix(spec_.name.index, ++streams_));
  }

  std::unique_ptr<Event> make_event() override { return sim::make_event(); }

 private:
  DeviceSpec spec_;
  cpu::WeightStore weights_;
  DeviceState state_;
  std::atomic<uint64_t> streams_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_device(DeviceSpec spec, const Options& options) {
  return std::make_unique<SimDevice>(std::move(spec), options);
}

}  // namespace graphrun::sim
