#include "devices/cpu/host/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <span>

namespace graphrun::cpu {
namespace {

/// Returns part `index` of `count` nearly equal parts. If there are too few items, some parts share one.
template <typename T>
std::span<const T> part_of(const std::vector<T>& items, size_t index, size_t count) {
  const size_t first = index * items.size() / count;
  return std::span(items).subspan(first, std::max<size_t>(1, (index + 1) * items.size() / count - first));
}

std::vector<int> flatten(std::span<const Core> cores) {
  std::vector<int> processors;
  for (const Core& core : cores) processors.insert(processors.end(), core.begin(), core.end());
  return processors;
}

/// Counts each node's devices: one at first, and each further one where a device keeps the most processors.
std::vector<size_t> devices_on_nodes(const std::vector<NumaNode>& nodes, size_t devices) {
  std::vector<size_t> sizes;
  for (const NumaNode& node : nodes) sizes.push_back(flatten(node.cores).size());
  std::vector<size_t> counts(nodes.size(), 1);
  for (size_t placed = nodes.size(); placed < devices; ++placed) {
    size_t best = 0;
    for (size_t k = 1; k < nodes.size(); ++k) {
      if (sizes[k] * (counts[best] + 1) > sizes[best] * (counts[k] + 1)) best = k;
    }
    ++counts[best];
  }
  return counts;
}

/// A set of one NUMA node, as the system calls take it.
class NodeMask {
 public:
  explicit NodeMask(int node) : words_(node / bits + 1) { words_.back() = uint64_t{1} << (node % bits); }

  const uint64_t* data() const { return words_.data(); }
  size_t size() const { return words_.size() * bits + 1; }  ///< The system reads one bit less than this.

 private:
  static constexpr size_t bits = sizeof(uint64_t) * CHAR_BIT;
  std::vector<uint64_t> words_;
};

bool has_default_policy() {
  int mode = -1;
  return ::syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0) == 0 && mode == MPOL_DEFAULT;
}

bool set_preference(int node) {
  const NodeMask mask(node);
  return has_default_policy() && ::syscall(SYS_set_mempolicy, MPOL_PREFERRED, mask.data(), mask.size()) == 0;
}

}  // namespace

std::vector<Share> split_machine(const Topology& topology, int devices) {
  const std::vector<NumaNode>& nodes = topology.nodes;
  const auto count = static_cast<size_t>(devices);
  std::vector<Share> shares;
  for (size_t index = 0; index < count && count <= nodes.size(); ++index) {
    Share& share = shares.emplace_back();
    for (const NumaNode& node : part_of(nodes, index, count)) {
      std::ranges::copy(flatten(node.cores), std::back_inserter(share.processors));
      share.numa_nodes.push_back(node.number);
    }
  }
  const std::vector<size_t> counts = devices_on_nodes(nodes, count);
  for (size_t k = 0; k < nodes.size() && count > nodes.size(); ++k) {
    std::vector<Core> units = nodes[k].cores;
    if (counts[k] > units.size()) {
      units.clear();
      for (const int processor : flatten(nodes[k].cores)) units.push_back({processor});
    }
    for (size_t index = 0; index < counts[k]; ++index)
      shares.push_back({flatten(part_of(units, index, counts[k])), {nodes[k].number}});
  }
  for (Share& share : shares) {
    if (nodes.size() > 1 && share.numa_nodes.size() == 1) share.home = share.numa_nodes[0];
  }
  return shares;
}

void prefer_node(std::byte* block, int64_t bytes, int node) {
  const int64_t page = ::sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<intptr_t>(block);
  const int64_t first = round_up(address, page);
  const int64_t length = (address + bytes - first) / page * page;
  if (length <= 0 || !has_default_policy()) return;
  const NodeMask mask(node);
  // The allocator may have used these pages before, so they are moved too.
  ::syscall(SYS_mbind, first, length, MPOL_PREFERRED, mask.data(), mask.size(), MPOL_MF_MOVE);
}

PreferNode::PreferNode(int node, Parallel& inner)
    : node_(node), inner_(inner), in_force_(set_preference(node)) {}

PreferNode::~PreferNode() {
  if (in_force_) ::syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
}

void PreferNode::run(int64_t parts, int threads, Body body) {
  inner_.run(parts, threads, [&](int64_t part, int lane) {
    const PreferNode here(node_, inner_);
    body(part, lane);
  });
}

}  // namespace graphrun::cpu
