// Describes this machine's processors and memory, as far as this process may use them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace graphrun::cpu {

/// A core is given as the numbers of its logical processors.
using Core = std::vector<int>;

struct NumaNode {
  int number = 0;
  std::vector<Core> cores;
};

struct Topology {
  std::string model;
  std::string instruction_set;  ///< The widest set that the kernels will use.
  std::vector<int> processors;  ///< The affinity mask's processors, with neighbours adjacent.
  std::vector<NumaNode> nodes;  ///< The same processors, grouped by their nearest memory.
  int numa_nodes = 1;           ///< This counts the nodes of the whole machine.
  int usable_cores = 1;
  std::string usable_cores_reason;
  int64_t memory_bytes = 0;
  std::string memory_reason;
};

struct AffinityMask {
  std::vector<int> processors;
  bool narrowed = false;  ///< The mask leaves out some of the machine's processors.
};

/// Returns the calling thread's affinity mask.
AffinityMask affinity_mask();

/// The control groups are read from proc/ and sys/ under `root`. hwloc's own variables, such as
/// HWLOC_SYNTHETIC, describe another machine, to which a narrowed mask applies too. No thread is moved.
Topology discover_topology(const std::filesystem::path& root = "/",
                           const AffinityMask& mask = affinity_mask());

/// Keeps the calling thread on these processors, if the system allows.
void bind_thread(const std::vector<int>& processors);

}  // namespace graphrun::cpu
