// What a node costs: its work, counted from its shapes, and its time, estimated or measured.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "core/cost/timing.h"
#include "core/device/spec.h"
#include "core/ir/graph.h"

namespace graphrun {

struct Work {
  double product_flops = 0;  ///< 2·M·N·K for a product; a convolution as if direct.
  double other_flops = 0;    ///< One for each scalar function of floats.
  double simple_ops = 0;     ///< All the scalar functions, each weighted by its cost in additions.
  double bytes = 0;          ///< Read and written.
};

Work work_of(const Graph& graph, const Node& node);

/// Whether the node is a kernel that a device runs. The rest only name bytes, or belong to the runtime.
bool has_kernel(const Graph& graph, const Node& node);

/// The node's time on one thread, or one stream, from nominal rates.
double estimate_us(const Graph& graph, const Node& node, const Rates& rates);

/// The same, and how it falls with more threads.
Timing estimate_time(const Graph& graph, const Node& node, const Rates& rates);

class MeasuredCosts;

/// A node of a program: of the main graph if `region` is none.
using NodeKey = std::pair<RegionId, NodeId>;

/// What has been measured on this machine. It overrides the estimates.
struct CostTable {
  std::optional<double> handoff_us;               ///< From offering a task to its start on another thread.
  std::map<NodeKey, double> node_us;              ///< From the warm-up of this very plan.
  std::shared_ptr<const MeasuredCosts> measured;  ///< From other plans of the graph; it may be null.

  /// From `measured`, or else estimated.
  Timing time_of(const Graph& graph, const Node& node, const DeviceSpec& device) const;

  /// Work that takes at least this long is worth handing to another thread.
  double expensive_us() const;
};

}  // namespace graphrun
