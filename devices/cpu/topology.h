// This machine's processors and memory, as far as this process may use them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace graphrun::cpu {

/// The processors that share a core.
using Core = std::vector<int>;

struct NumaNode {
  int number = 0;
  std::vector<Core> cores;
};

struct Topology {
  std::string model;
  std::string instruction_set;  ///< The widest that the kernels will use.
  std::vector<int> processors;  ///< Those in the affinity mask, with neighbours next to each other.
  std::vector<NumaNode> nodes;  ///< The same processors, by the memory that is nearest to them.
  int numa_nodes = 1;           ///< In the whole machine.
  int usable_cores = 1;
  std::string usable_cores_reason;
  int64_t memory_bytes = 0;
  std::string memory_reason;
};

struct AffinityMask {
  std::vector<int> processors;
  bool narrowed = false;  ///< It leaves out some of the machine's processors.
};

/// The calling thread's.
AffinityMask affinity_mask();

/// `root` is where proc/ and sys/ are, for the control groups. hwloc's own variables, such as
/// HWLOC_SYNTHETIC, describe another machine, to which a narrowed mask applies too. No thread is moved.
Topology discover_topology(const std::filesystem::path& root = "/",
                           const AffinityMask& mask = affinity_mask());

/// Keeps the calling thread on these processors, if the system allows.
void bind_thread(const std::vector<int>& processors);

}  // namespace graphrun::cpu
