// A simulated GPU has its own memory, asynchronous streams and real copies, and runs the CPU's kernels, each
// stream on a thread of its own. It shows where things go and in what order; its times are not a GPU's.
#pragma once

#include <memory>

#include "core/device/device.h"

namespace graphrun::sim {

struct Options {
  /// If not 0, streams pause at random, by this seed, so that their work interleaves in other orders.
  uint64_t shuffle_seed = 0;
  /// If not 0, the launch or copy of this number, counted from 1, fails.
  int64_t fail_at = 0;
  bool flush_denormals = false;
};

inline DeviceSpec spec(int index) {
  return {
      .name = {DeviceKind::gpu, index},
      .model = "simulated GPU",
      .simulated = true,
      .asynchronous = true,
      .matmul_types = float_types,  // As in a GPU's libraries.
      .rates = {.launch_us = 0.05, .link_latency_us = 10},
  };
}

std::unique_ptr<Device> make_device(DeviceSpec spec, const Options& options);

}  // namespace graphrun::sim
