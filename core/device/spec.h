// What the planner knows about a device. A description is enough: the device need not be here.
#pragma once

#include <optional>
#include <string>

#include "core/base/device_name.h"
#include "core/base/id.h"
#include "core/ir/graph.h"

namespace graphrun {

/// Nominal speeds, for estimates. A CPU's are those of one core.
struct Rates {
  double product_flops_per_us = 60'000;
  double simple_ops_per_us = 16'000;
  double bytes_per_us = 20'000;
  double launch_us = 0.01;
  double link_bytes_per_us = 10'000;
  double link_latency_us = 0.5;
};

/// The named kernels of core/ir/primitive.h that a device has. They are for float32.
struct NamedKernels {
  bool attention = false;
  bool depthwise_block = false;
  /// A block is slower than its parts for an image with fewer places than this on a line.
  int64_t shortest_block_line = 0;
  /// The most lines that a block's depthwise filter may span.
  int64_t longest_block_reach = 0;
};

/// What Winograd's method costs a device, in units of one multiply-add.
struct WinogradCosts {
  double fetch = 0;           ///< Of reading one weight from memory.
  double transform = 0;       ///< Of one element of one plane, into that plane or out of it.
  int64_t widest_vector = 1;  ///< Channels cost as much as the next multiple of this.
};

struct DeviceSpec {
  DeviceName name;
  std::string model;
  bool simulated = false;
  bool absent = false;        ///< Named by the graph, but not on this machine.
  bool asynchronous = false;  ///< Its work is queued on streams.
  bool channels_last = true;
  int64_t memory_bytes = 0;          ///< 0 if it uses the host's.
  DTypes product_types = all_types;  ///< Those on which it runs MatMul and Conv.
  bool half_products = false;        ///< Those take factors of float16 and bfloat16 without widening them.
  bool replays = false;              ///< It can record a batch of kernels, and replay it with one call.
  DTypes collective_types;           ///< Those that it can AllReduce with its peers through a library.
  std::string capability;            ///< A GPU's, such as "9.0".
  double peak_flops_per_us = 0;      ///< Of float32 multiply-adds; 0 if it is not known.
  Rates rates;
  NamedKernels named_kernels;
  std::optional<WinogradCosts> winograd;  ///< Nothing if it lacks the method.

  /// Why it cannot run `node`, as the end of a sentence about it; nothing if it can.
  std::optional<std::string> objection(const Graph& graph, const Node& node) const;
};

/// The first is always cpu:0.
using DeviceSpecs = IdVector<DeviceId, DeviceSpec>;

inline constexpr DeviceId host{0};

/// Nothing if there is none of that name.
DeviceId find_device(const DeviceSpecs& devices, DeviceName name);

/// What would give the machine a device that it lacks: "--sim-gpus=2 would simulate it".
std::string how_to_get(DeviceName name);

/// "gpu:0", or "gpu:0 (simulated)".
std::string label_of(const DeviceSpec& spec);

}  // namespace graphrun
