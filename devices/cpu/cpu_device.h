// The CPU as a device. Its kernels run on the pool's threads, in the host's memory.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/device/device.h"

namespace graphrun::cpu {

inline DeviceSpec spec(int index, std::string model) {
  return {.name = {DeviceKind::cpu, index},
          .model = std::move(model),
          .row_major_pools = true,
          .block_weights = true,
          .quantized_matmuls = true,
          // This is what AVX2 gives. Measured costs correct it for a processor with VNNI.
          .rates = {.quantized_speedup = 2},
          // Shorter lines make inefficient GEMMs, and so small an image stays in the cache anyway.
          .named_kernels = {.attention = DTypes(DType::float32) | DType::float64,
                            .depthwise_block = true,
                            .shortest_block_line = 24,
                            .longest_block_reach = 15},
          .winograd = WinogradCosts{.fetch = 14, .transform = 8, .widest_vector = 16}};
}

/// If `home` is set, the device's arena, variables and packed weights go to that NUMA node.
std::unique_ptr<Device> make_device(DeviceSpec spec, std::optional<int> home = std::nullopt);

}  // namespace graphrun::cpu
