#include "devices/cpu/cpu_device.h"

#include <utility>

#include "devices/cpu/compile.h"

namespace graphrun::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(DeviceSpec spec) : spec_(std::move(spec)) {}

  const DeviceSpec& spec() const override { return spec_; }
  Memory allocate(int64_t bytes) override { return allocate_host(bytes); }

  std::unique_ptr<Kernel> compile(const KernelRequest& request, Parallel& parallel) override {
    return cpu::compile(request, {parallel, weights_});
  }

 private:
  DeviceSpec spec_;
  WeightStore weights_;
};

}  // namespace

DeviceSpec spec(int index, std::string model) {
  return {.name = {DeviceKind::cpu, index}, .model = std::move(model)};
}

std::unique_ptr<Device> make_device(DeviceSpec spec) { return std::make_unique<CpuDevice>(std::move(spec)); }

}  // namespace graphrun::cpu
