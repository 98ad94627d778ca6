// Decides which processors and which memory each CPU device gets, on a machine with one NUMA node or several.
#pragma once

#include <optional>
#include <vector>

#include "core/base/memory.h"
#include "core/base/parallel.h"
#include "devices/cpu/host/topology.h"

namespace graphrun::cpu {

/// One CPU device's part of the machine.
struct Share {
  std::vector<int> processors;
  std::vector<int> numa_nodes;
  std::optional<int> home;  ///< The NUMA node for its memory, if it has just one of several.
};

/// If there are enough NUMA nodes, each device gets whole nodes. Otherwise devices are spread over the nodes
/// by size, and none straddles two. Within a node, devices get whole cores while there are enough.
std::vector<Share> split_machine(const Topology& topology, int devices);

/// Asks that the whole pages of this block lie on `node` while it has room. Like PreferNode, it does nothing
/// if the system refuses, or if the process was given a memory policy of its own, as numactl does.
void prefer_node(std::byte* block, int64_t bytes, int node);

/// While this object lives, `node` is preferred for the pages that its thread touches first, and for those
/// that any thread touches first in one of its parallel loops.
class PreferNode final : public Parallel {
 public:
  PreferNode(int node, Parallel& inner);
  PreferNode(const PreferNode&) = delete;
  PreferNode& operator=(const PreferNode&) = delete;
  ~PreferNode() override;

  void run(int64_t parts, int threads, Body body) override;

 private:
  int node_;
  Parallel& inner_;
  bool in_force_;
};

}  // namespace graphrun::cpu
