// A GPU, as the executor sees it.
#pragma once

#include <optional>

#include "devices/cuda/compiler.h"
#include "devices/cuda/nccl.h"

namespace graphrun::cuda {

/// What the machine's GPUs share.
struct Platform {
  Options options;
  std::shared_ptr<const Driver> driver;
  Compiler compiler{options};
  std::optional<Nccl> nccl;
  std::vector<int> architectures;  ///< By ordinal.
};

std::unique_ptr<Device> make_device(std::shared_ptr<const Platform> platform, DeviceSpec spec);

}  // namespace graphrun::cuda
