// Runs AllReduce among the GPUs of this process, through NCCL.
#pragma once

#include "devices/cuda/gpu.h"

namespace graphrun::cuda {

struct Nccl {
  std::string name;  ///< For example, "NCCL 2.28.9".
  DTypes types;
  /// The GPUs must outlive the communicator.
  std::function<std::shared_ptr<Communicator>(std::vector<Gpu*>)> connect;
};

/// Fails, saying why, if NCCL is not installed.
Nccl open_nccl();

}  // namespace graphrun::cuda
