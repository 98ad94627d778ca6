#include "cli/reports/kernel_names.h"

#include <algorithm>

#include "core/exec/loaded_plan.h"

namespace graphrun::cli {
namespace {

/// A plan may be for more memory than there is, and `run` is the one to report a kernel that cannot be made.
std::optional<std::string> name_of_kernel(const Plan& plan, RegionId region, NodeId id, Device& device) {
  try {
    Serial serial;
    return compile_node(plan, region, id, device, serial)->name();
  } catch (const Error&) {
    return std::nullopt;
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
}

}  // namespace

IdVector<OriginId, std::vector<std::string>> kernel_names(const Plan& plan, const Machine& machine,
                                                          const IdVector<OriginId, bool>& wanted) {
  Devices devices;
  for (const DeviceSpec& spec : plan.devices)
    devices.push_back(!spec.absent && (spec.simulated || !spec.asynchronous) ? machine.open(spec) : nullptr);
  IdVector<OriginId, std::vector<std::string>> names(wanted.size());
  for (const RegionId region : plan.segment_ids()) {
    const Graph& graph = plan.graph(region);
    for (const NodeId id : graph.nodes.ids()) {
      const Node& node = graph.nodes[id];
      if (!devices[node.device] || !has_kernel(graph, node) ||
          std::ranges::none_of(node.origins(), [&](OriginId origin) { return wanted[origin]; }))
        continue;
      const std::optional<std::string> name = name_of_kernel(plan, region, id, *devices[node.device]);
      for (const OriginId origin : node.origins()) {
        if (name && std::ranges::count(names[origin], *name) == 0) names[origin].push_back(*name);
      }
    }
  }
  return names;
}

}  // namespace graphrun::cli
