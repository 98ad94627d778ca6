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
  double matmul_flops_per_us = 60'000;
  double simple_ops_per_us = 16'000;
  double bytes_per_us = 20'000;
  double launch_us = 0.01;
  double link_bytes_per_us = 10'000;
  double link_latency_us = 0.5;
  double quantized_speedup = 1;  ///< A quantised MatMul or Conv is this many times as fast as a float32 one.
};

/// The named kernels of core/ir/primitive.h that a device has.
struct NamedKernels {
  DTypes attention;  ///< The device has an Attention for factors of these types.
  /// An Attention's queries and values may have at most this many features.
  int64_t widest_attention_head = INT64_MAX;
  bool depthwise_block = false;  ///< A DepthwiseBlock is for float32.
  /// A DepthwiseBlock is slower than its parts on an image with fewer pixels than this on a line.
  int64_t shortest_block_line = 0;
  /// A DepthwiseBlock's filter may span at most this many lines of the image.
  int64_t longest_block_reach = 0;
  /// A NormalizeBlock's rows may have at most this many elements. 0 means that the device lacks that kernel.
  int64_t longest_normalized_row = 0;
};

/// What Winograd's method costs a device, in units of one multiply-add.
struct WinogradCosts {
  double fetch = 0;           ///< This is the cost of reading one weight from memory.
  double transform = 0;       ///< This is the cost of transforming one element into or out of a plane.
  int64_t widest_vector = 1;  ///< Channels cost as much as the next multiple of this.
};

struct DeviceSpec {
  DeviceName name;
  std::string model;
  bool simulated = false;
  bool absent = false;        ///< The graph names the device, but this machine lacks it.
  bool asynchronous = false;  ///< Its work is queued on streams.
  bool channels_last = true;
  bool row_major_pools = false;     ///< A Pool or a RegionPool can take row-major data as it is.
  int64_t memory_bytes = 0;         ///< 0 means that the device uses the host's memory.
  DTypes matmul_types = all_types;  ///< The device runs MatMul and Conv on these types.
  bool half_matmuls = false;        ///< The kernels that primitive.h lists take 16-bit floats as they are.
  bool block_weights = false;       ///< A MatMul takes constant weights in blocks as they are.
  bool quantized_matmuls = false;   ///< It runs quantised MatMuls and Convs. If not, `widen` spells them out.
  bool merges_matmuls = false;      ///< One wide MatMul is faster than several narrow ones of the same value.
  bool replays = false;             ///< The device can capture many kernels, and replay them with one call.
  DTypes collective_types;          ///< The device can AllReduce these types with its peers by a library.
  std::string capability;           ///< This is a GPU's compute capability, such as "9.0".
  double peak_flops_per_us = 0;     ///< The peak is for float32 multiply-adds; 0 means unknown.
  Rates rates;
  NamedKernels named_kernels;
  std::optional<WinogradCosts> winograd;  ///< It is empty if the device lacks Winograd's method.

  /// Says why the device cannot run `node` ("has no MatMul for int32"), or returns nothing if it can.
  std::optional<std::string> objection(const Graph& graph, const Node& node) const;
};

/// The first device is always cpu:0.
using DeviceSpecs = IdVector<DeviceId, DeviceSpec>;

inline constexpr DeviceId host{0};

/// Returns a null id if no device has that name.
DeviceId find_device(const DeviceSpecs& devices, DeviceName name);

/// Says how to get a device that the machine lacks: "--sim-gpus=2 would simulate it".
std::string how_to_get(DeviceName name);

/// Returns "gpu:0", or "gpu:0 (simulated)".
std::string label_of(const DeviceSpec& spec);

}  // namespace graphrun
