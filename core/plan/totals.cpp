#include "core/plan/totals.h"

#include <algorithm>
#include <set>

namespace graphrun {
namespace {

/// All but the arenas' values.
std::vector<Holding> fixed_holdings(const Plan& plan) {
  const Program& program = plan.program;
  std::vector<Holding> result;
  std::set<std::pair<const void*, DeviceId>> constants;
  for_each_graph(program, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const auto* constant = node.as<Constant>();
      const bool counts = constant != nullptr
                              ? constants.emplace(constant->value.identity(), node.device).second
                              : node.is<Input>() && &graph == &program.graph;
      if (!counts) continue;
      result.push_back({program.origins[node.origin].name, constant != nullptr ? "constant" : "input",
                        node.device, graph.type(node.outputs[0]).byte_size()});
    }
  });
  const IdVector<VariableId, bool> used = used_variables(program);
  for (const VariableId id : program.variables.ids()) {
    const Variable& variable = program.variables[id];
    const Origin& origin = program.origins[variable.origin];
    const std::string_view state = variable.shard ? "shard" : "loop value";
    if (used[id])
      result.push_back({origin.name, variable.internal ? state : "variable", variable.device,
                        variable.byte_size(), origin.replica});
  }
  return result;
}

}  // namespace

std::vector<Holding> holdings(const Plan& plan) {
  std::vector<Holding> result = fixed_holdings(plan);
  for (const RegionId region : plan.segment_ids()) {
    const Graph& graph = plan.graph(region);
    for (const std::vector<ValueId>& values : plan.segment(region).memory.alive_at_peak) {
      for (const ValueId value : values) {
        const Node& producer = graph.producer(value);
        result.push_back({name_of(plan.program, graph, value), "value", producer.device,
                          graph.type(value).byte_size(), plan.program.origins[producer.origin].replica});
      }
    }
  }
  std::ranges::stable_sort(result, std::greater(), &Holding::bytes);
  return result;
}

MemoryTotals memory_totals(const Plan& plan) {
  MemoryTotals totals{plan.main.memory.bytes, DeviceBytes(plan.devices.size()),
                      DeviceBytes(plan.devices.size())};
  for (const Holding& holding : fixed_holdings(plan)) {
    DeviceBytes& others = holding.kind == "loop value" ? totals.arena : totals.weights;
    (holding.kind == "input" ? totals.inputs : others)[holding.device] += holding.bytes;
  }
  return totals;
}

IdVector<VariableId, bool> used_variables(const Program& program) {
  IdVector<VariableId, bool> used(program.variables.size());
  for_each_graph(program, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (const VariableId variable = accessed_by(node)) used[variable] = true;
    }
  });
  return used;
}

std::vector<DeviceId> used_devices(const Plan& plan) {
  std::set<DeviceId> used;
  for_each_graph(plan.program, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) used.insert(node.device);
  });
  if (used.empty()) used.insert(host);
  return {used.begin(), used.end()};
}

double flops_of(const Plan& plan, RegionId region) {
  double flops = 0;
  for (const Node& node : plan.graph(region).nodes) {
    const Work work = work_of(plan.graph(region), node);
    flops += work.product_flops + work.other_flops;
  }
  return flops;
}

int streams_used(const Plan& plan) {
  int streams = 0;
  for (const RegionId region : plan.segment_ids()) {
    for (const Task& task : plan.segment(region).schedule.tasks) {
      if (task.kind == TaskKind::enqueue) streams = std::max(streams, task.stream + 1);
      for (const BatchSlot& slot : task.slots) streams = std::max(streams, slot.stream + 1);
    }
  }
  return streams;
}

}  // namespace graphrun
