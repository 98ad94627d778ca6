// The memory plans of random graphs, checked from the tasks' edges alone.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "tests/support/random_graph.h"

namespace graphrun::testing {
namespace {

/// A stretch of a device's arena, and the nodes that touch it, starting with the one that writes it.
struct Buffer {
  DeviceId device;
  int64_t start = 0;
  int64_t bytes = 0;
  std::vector<NodeId> users;
  bool is_result = false;
};

class Checker {
 public:
  Checker(const Plan& plan, RegionId region) : graph_(plan.graph(region)), segment_(plan.segment(region)) {
    for (const Task& task : segment_.schedule.tasks) {
      std::vector<TaskId> direct = task.predecessors;
      if (task.sender) direct.push_back(task.sender);
      std::set<TaskId> all(direct.begin(), direct.end());
      for (const TaskId before : direct) all.insert(ancestors_[before].begin(), ancestors_[before].end());
      ancestors_.push_back(all);
    }
    for (const ValueId value : graph_.values.ids()) {
      if (segment_.memory.offsets[value] >= 0) buffers_.push_back(buffer_of(value));
    }
    for (const auto& [node, offsets] : segment_.memory.region_offsets) {
      for (const DeviceId device : offsets.ids()) {
        Buffer& buffer = buffers_.emplace_back(Buffer{device, offsets[device], 0, {node}});
        for (const RegionId inner : regions_of(graph_.nodes[node]))
          buffer.bytes = std::max(buffer.bytes, plan.regions[inner].memory.bytes[device]);
      }
    }
  }

  void check() const {
    for (const Buffer& a : buffers_) {
      REQUIRE(a.start + a.bytes <= segment_.memory.bytes[a.device]);
      for (const Buffer& b : buffers_) {
        const bool overlap = std::max(a.start, b.start) < std::min(a.start + a.bytes, b.start + b.bytes);
        if (&a < &b && a.device == b.device && overlap) REQUIRE((gives_way(a, b) || gives_way(b, a)));
      }
    }
  }

 private:
  Buffer buffer_of(ValueId value) const {
    const auto lies_in_it = [&](ValueId other) { return graph_.values[other].layout.base == value; };
    Buffer buffer{graph_.producer(value).device,
                  segment_.memory.offsets[value],
                  graph_.type(value).byte_size(),
                  {graph_.values[value].producer},
                  std::ranges::any_of(graph_.results, lies_in_it)};
    for (const Task& task : segment_.schedule.tasks) {
      for (const NodeId id : task.nodes) {
        const NodeId reader = task.sender ? segment_.schedule.tasks[task.sender].nodes[0] : id;
        if (std::ranges::any_of(graph_.nodes[reader].inputs, lies_in_it)) buffer.users.push_back(id);
      }
    }
    return buffer;
  }

  bool ends_before(NodeId a, NodeId b) const {
    const TaskId first = segment_.schedule.nodes[a].task;
    const TaskId second = segment_.schedule.nodes[b].task;
    if (first != second) return ancestors_[second].contains(first);
    const std::vector<NodeId>& list = segment_.schedule.tasks[first].nodes;
    return std::ranges::find(list, a) < std::ranges::find(list, b);
  }

  /// The last reader of `old` may be the kernel that writes `next` exactly over it.
  bool gives_way(const Buffer& old, const Buffer& next) const {
    const NodeId writer = next.users[0];
    const bool in_place =
        graph_.nodes[writer].is<Fused, Scatter>() && old.users[0] != writer && old.start == next.start;
    return !old.is_result && std::ranges::all_of(old.users, [&](NodeId user) {
      return user == writer ? in_place : ends_before(user, writer);
    });
  }

  const Graph& graph_;
  const Segment& segment_;
  IdVector<TaskId, std::set<TaskId>> ancestors_;
  std::vector<Buffer> buffers_;
};

TEST_CASE("two values share bytes only if all uses of one are ordered before the other is written") {
  const uint64_t seed = GENERATE(seeds(200));
  const std::string json = to_json(random_graph(seed));
  Setup setup{.workload = {.dims = {{"batch", seed % 2 == 0 ? 3 : 10'000}}}};
  setup.plan.level = static_cast<int>(seed % 3);
  CAPTURE(seed);
  const Plan plan = Planned(json, setup).plan;
  for (const RegionId region : plan.segment_ids()) Checker(plan, region).check();
}

}  // namespace
}  // namespace graphrun::testing
