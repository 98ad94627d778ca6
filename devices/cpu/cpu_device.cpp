#include "devices/cpu/cpu_device.h"

#include <utility>

#include "devices/cpu/compile.h"
#include "devices/cpu/host/numa.h"

namespace graphrun::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(DeviceSpec spec, std::optional<int> home) : spec_(std::move(spec)), home_(home) {}

  const DeviceSpec& spec() const override { return spec_; }

  Memory allocate(int64_t bytes) override {
    Memory memory = allocate_host(bytes);
    if (home_) prefer_node(memory.get(), bytes, *home_);
    return memory;
  }

  std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) override {
    if (!home_) return cpu::compile(request, {parallel, weights_});
    PreferNode at_home(*home_, parallel);
    return cpu::compile(request, {at_home, weights_});
  }

 private:
  DeviceSpec spec_;
  std::optional<int> home_;
  WeightStore weights_;
};

}  // namespace

std::unique_ptr<Device> make_device(DeviceSpec spec, std::optional<int> home) {
  return std::make_unique<CpuDevice>(std::move(spec), home);
}

}  // namespace graphrun::cpu
