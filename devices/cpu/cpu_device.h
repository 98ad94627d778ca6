// The CPU as a device. Its kernels run on the pool's threads, in the host's memory.
#pragma once

#include <memory>
#include <string>

#include "core/device/device.h"

namespace graphrun::cpu {

DeviceSpec spec(int index, std::string model);

std::unique_ptr<Device> make_device(DeviceSpec spec);

}  // namespace graphrun::cpu
