#include "devices/cpu/host/topology.h"

#include <fmt/format.h>
#include <hwloc.h>
#include <hwy/targets.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "core/base/cgroup.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace graphrun::cpu {
namespace {

/// One cpu_set_t has room for only 1,024 processors.
using CpuSet = std::array<cpu_set_t, 16>;

/// Of several equally near nodes, such as ordinary and high-bandwidth memory, this returns the first.
int nearest_numa_node(hwloc_obj_t unit) {
  while (unit != nullptr && unit->memory_arity == 0) unit = unit->parent;
  return unit != nullptr ? std::max(0, hwloc_bitmap_first(unit->memory_first_child->nodeset)) : 0;
}

void add_processor(Topology& topology, int processor, int numa_node, bool same_core) {
  topology.processors.push_back(processor);
  auto node = std::ranges::find(topology.nodes, numa_node, &NumaNode::number);
  if (node == topology.nodes.end()) node = topology.nodes.insert(node, {numa_node});
  if (!same_core || node->cores.empty()) node->cores.emplace_back();
  node->cores.back().push_back(processor);
}

void read_processors(Topology& result, const AffinityMask& mask) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail("cannot read the machine's topology");
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology,
                                                                                 hwloc_topology_destroy);
  // Caches and the like are not needed, and finding them slows every start.
  hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  // Left to itself, hwloc would visit every processor, inside the mask or not, to ask for its CPUID.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_NO_DISTANCES | HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS |
                                         HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS |
                                         HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) fail("cannot read the machine's topology");

  const bool masked = mask.narrowed || hwloc_topology_is_thissystem(topology) != 0;
  hwloc_obj_t last_core = nullptr;
  for (hwloc_obj_t unit = nullptr;
       (unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit)) != nullptr;) {
    if (masked && !std::ranges::binary_search(mask.processors, static_cast<int>(unit->os_index))) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit);
    add_processor(result, static_cast<int>(unit->os_index), nearest_numa_node(unit),
                  core != nullptr && core == last_core);
    last_core = core;
  }
  if (result.processors.empty()) {
    for (const int processor : mask.processors) add_processor(result, processor, 0, false);
  }
  result.numa_nodes = std::max(1, hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE));
  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  const char* model = package != nullptr ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  result.model = model != nullptr ? model : "CPU";
  result.model.erase(result.model.find_last_not_of(' ') + 1);
}

std::string widest_instruction_set() {
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX3) != 0) return "AVX-512";
  return (targets & HWY_AVX2) != 0 ? "AVX2" : "baseline vectors";
}

}  // namespace

AffinityMask affinity_mask() {
  CpuSet set{};
  if (::sched_getaffinity(0, sizeof set, set.data()) != 0) fail("cannot read the affinity mask");
  AffinityMask mask;
  const int count = CPU_COUNT_S(sizeof set, set.data());
  for (int processor = 0; std::ssize(mask.processors) < count; ++processor) {
    if (CPU_ISSET_S(processor, sizeof set, set.data())) mask.processors.push_back(processor);
  }
  mask.narrowed = count < ::sysconf(_SC_NPROCESSORS_ONLN);
  return mask;
}

Topology discover_topology(const std::filesystem::path& root, const AffinityMask& mask) {
  Topology topology{.instruction_set = widest_instruction_set()};
  read_processors(topology, mask);
  const CgroupLimits limits = read_cgroup_limits(root);

  const auto in_mask = std::ssize(topology.processors);
  topology.usable_cores = static_cast<int>(in_mask);
  topology.usable_cores_reason = fmt::format("the affinity mask has {}", count_of(in_mask, "processor"));
  if (limits.cpus && std::ceil(*limits.cpus) < topology.usable_cores) {
    topology.usable_cores = static_cast<int>(std::ceil(*limits.cpus));
    topology.usable_cores_reason =
        fmt::format("the cgroup quota is {:g} CPUs, though {}", *limits.cpus, topology.usable_cores_reason);
  }

  topology.memory_bytes = physical_memory();
  topology.memory_reason = "the machine's memory";
  if (limits.memory_bytes && *limits.memory_bytes < topology.memory_bytes) {
    topology.memory_bytes = *limits.memory_bytes;
    topology.memory_reason = "the cgroup's memory limit";
  }
  return topology;
}

void bind_thread(const std::vector<int>& processors) {
  CpuSet set{};
  for (const int processor : processors) CPU_SET_S(processor, sizeof set, set.data());
  ::sched_setaffinity(0, sizeof set, set.data());
}

}  // namespace graphrun::cpu
