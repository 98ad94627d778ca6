// The machine's NVIDIA GPUs. This header is all that the rest of graphrun sees of CUDA.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/device/device.h"

namespace graphrun::cuda {

struct Options {
  bool tf32 = false;  ///< Products and convolutions of float32 may round their factors to 10 bits.
  bool deterministic = false;
  bool flush_denormals = false;
  bool replay = true;  ///< Batches of kernels are captured as CUDA graphs.
  /// Where compiled kernels are kept; empty for nowhere.
  std::filesystem::path cache_folder;
};

/// $GRAPHRUN_CACHE, else graphrun under $XDG_CACHE_HOME or ~/.cache; empty if none of those is set.
std::filesystem::path default_cache_folder();

/// What is assumed of a GPU that is not here to be asked.
inline DeviceSpec nominal_spec(int index, const Options& options) {
  return {
      .name = {DeviceKind::gpu, index},
      .model = "assumed",
      .asynchronous = true,
      .half_products = true,
      .replays = options.replay,
      .rates = {.product_flops_per_us = 20e6,
                .simple_ops_per_us = 20e6,
                .bytes_per_us = 1e6,
                .launch_us = 3,
                .link_latency_us = 10},
  };
}

struct Gpus {
  std::vector<DeviceSpec> specs;
  std::string absence;  ///< If there are none: why.
  bool broken = false;  ///< They are absent because something is wrong, such as an old driver.
  /// Each library's name and version, or what is done without it. It opens them all, which takes a while.
  std::function<std::vector<std::string>()> libraries;
  std::function<std::unique_ptr<Device>(const DeviceSpec&)> open;
};

/// Opens the driver, and asks it. A machine that has none, or an old one, is no error.
Gpus find_gpus(const Options& options);

}  // namespace graphrun::cuda
