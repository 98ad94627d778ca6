// A captured graph starts and ends as a whole. So tasks share one only if the same host tasks lie before
// them, and the same after: then no copy, loop or other device waits any longer, and no cycle forms.
#include "core/plan/captured_graphs.h"

#include <algorithm>
#include <map>
#include <queue>
#include <ranges>

#include "core/base/sorted.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

/// A smaller input or output is copied in about the time that launching one more captured graph would take.
constexpr int64_t least_bytes_worth_overlap = int64_t{64} << 10U;

using Tasks = std::vector<TaskId>;

class CaptureGrouper {
 public:
  CaptureGrouper(const Plan& plan, RegionId region, DecisionLog& log)
      : plan_(plan),
        graph_(plan.graph(region)),
        region_(region),
        tasks_(plan.segment(region).schedule.tasks),
        log_(log),
        successors_(tasks_.size()),
        before_(tasks_.size()),
        after_(tasks_.size()),
        group_of_(tasks_.size()) {}

  Schedule run() {
    for (const TaskId id : tasks_.ids()) {
      for (const TaskId before : tasks_[id].predecessors) successors_[before].push_back(id);
      if (tasks_[id].sender) receivers_[tasks_[id].sender] = id;
    }
    for (const TaskId id : tasks_.ids()) before_[id] = border(id, tasks_[id].predecessors, before_);
    for (const TaskId id : std::views::reverse(tasks_.ids()))
      after_[id] = border(id, successors_[id], after_);
    form_groups();
    if (log_.enabled()) explain();
    return merge_groups();
  }

 private:
  bool is_captured(TaskId id) const {
    return tasks_[id].kind == TaskKind::enqueue && plan_.devices[tasks_[id].device].replays;
  }

  const Transfer& transfer_of(TaskId id) const {
    const Node& node = graph_.nodes[tasks_[id].nodes[0]];
    return plan_.program.transfers[node.is<Send>() ? node.as<Send>()->transfer : node.as<Recv>()->transfer];
  }

  /// Whether a host task starts or ends the segment, and is too quick to split a captured graph for.
  bool is_negligible(TaskId id) const {
    const Task& task = tasks_[id];
    if (task.kind == TaskKind::fence) return successors_[id].empty();
    if (task.kind != TaskKind::send && task.kind != TaskKind::recv) return false;
    if (transfer_of(id).bytes >= least_bytes_worth_overlap || transfer_of(id).collective) return false;
    return task.kind == TaskKind::recv ? task.predecessors.empty() && tasks_[task.sender].predecessors.empty()
                                       : successors_[id].empty() && successors_[receivers_.at(id)].empty();
  }

  /// Returns the nearest host tasks before or after `id`, whichever way `neighbours` leads.
  Tasks border(TaskId id, const Tasks& neighbours, const IdVector<TaskId, Tasks>& borders) const {
    Tasks found;
    if (!is_captured(id)) return found;
    for (const TaskId other : neighbours) {
      if (is_captured(other)) {
        found.insert(found.end(), borders[other].begin(), borders[other].end());
      } else if (!is_negligible(other)) {
        found.push_back(other);
      }
    }
    sort_unique(found);
    return found;
  }

  void form_groups() {
    std::map<std::tuple<DeviceId, Tasks, Tasks>, size_t> known;
    for (const TaskId id : tasks_.ids()) {
      size_t group = groups_.size();
      if (is_captured(id))
        group = known.try_emplace({tasks_[id].device, before_[id], after_[id]}, group).first->second;
      if (group == groups_.size()) groups_.emplace_back();
      groups_[group].push_back(id);
      group_of_[id] = group;
    }
  }

  /// Merges a group's tasks into one, whose predecessors still have their old ids.
  Task merge(const Tasks& members) const {
    Task merged = tasks_[members[0]];
    if (!is_captured(members[0])) return merged;
    merged.nodes.clear();
    std::map<TaskId, int> last_position;
    std::map<int, double> busy_until;
    std::map<TaskId, double> end_us;
    for (const TaskId id : members) {
      const Task& task = tasks_[id];
      const size_t first = merged.nodes.size();
      merged.nodes.insert(merged.nodes.end(), task.nodes.begin(), task.nodes.end());
      merged.slots.resize(merged.nodes.size(), {task.stream});
      double& time = busy_until[task.stream];
      for (const TaskId before : task.predecessors) {
        if (group_of_[before] != group_of_[id]) {
          merged.predecessors.push_back(before);
        } else if (tasks_[before].stream != task.stream) {
          merged.slots[first].after.push_back(last_position.at(before));
          time = std::max(time, end_us.at(before));
        }
      }
      last_position[id] = static_cast<int>(merged.nodes.size()) - 1;
      end_us[id] = time += task.cost_us;
      merged.cost_us = std::max(merged.cost_us, time);
      merged.priority = std::max(merged.priority, task.priority);
    }
    if (merged.nodes.size() == 1) merged.slots.clear();
    return merged;
  }

  Schedule merge_groups() const {
    std::vector<Task> merged;
    std::vector<std::vector<size_t>> followers(groups_.size());
    std::vector<size_t> waiting_for;
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (size_t group = 0; group < groups_.size(); ++group) {
      Tasks earlier = merged.emplace_back(merge(groups_[group])).predecessors;
      if (merged.back().sender) earlier.push_back(merged.back().sender);
      for (const TaskId before : earlier) followers[group_of_[before]].push_back(group);
      if (waiting_for.emplace_back(earlier.size()) == 0) ready.push(group);
    }
    Schedule schedule{.nodes = plan_.segment(region_).schedule.nodes};
    Tasks placed(groups_.size());
    while (!ready.empty()) {
      const size_t group = ready.top();
      ready.pop();
      Task& task = merged[group];
      for (TaskId& before : task.predecessors) before = placed[group_of_[before]];
      sort_unique(task.predecessors);
      if (task.sender) task.sender = placed[group_of_[task.sender]];
      placed[group] = schedule.tasks.add(std::move(task));
      for (const NodeId node : schedule.tasks[placed[group]].nodes) schedule.nodes[node].task = placed[group];
      for (const size_t follower : followers[group]) {
        if (--waiting_for[follower] == 0) ready.push(follower);
      }
    }
    GRAPHRUN_ASSERT(schedule.tasks.size() == groups_.size());
    return schedule;
  }

  /// Returns a description of a host task, and the reason code for splitting a captured graph at it.
  std::pair<std::string, std::string_view> describe_border(TaskId id) const {
    while (tasks_[id].kind == TaskKind::fence) id = successors_[id][0];
    if (tasks_[id].kind == TaskKind::send || tasks_[id].kind == TaskKind::recv) {
      const Transfer& transfer = transfer_of(id);
      return {
          fmt::format("the {} of {}", transfer.collective ? "AllReduce" : "transfer", quote(transfer.tensor)),
          "transfer"};
    }
    const Origin& origin = plan_.program.origins[graph_.nodes[tasks_[id].nodes[0]].origin];
    return {fmt::format("{}, which the host runs", describe(origin)), "control-flow"};
  }

  bool works_in_regions(DeviceId device) const {
    return std::ranges::any_of(plan_.regions, [&](const Segment& segment) {
      return std::ranges::any_of(segment.schedule.tasks, [&](const Task& task) {
        return task.kind == TaskKind::enqueue && task.device == device;
      });
    });
  }

  void explain() {
    std::map<DeviceId, int> counts;
    for (const Tasks& members : groups_) counts[tasks_[members[0]].device] += is_captured(members[0]) ? 1 : 0;
    for (const Tasks& members : groups_) {
      if (is_captured(members[0])) explain(members, counts[tasks_[members[0]].device]);
    }
  }

  void explain(const Tasks& members, int parts) {
    const TaskId first = members[0];
    std::string_view reason = region_ ? "control-flow" : "whole-step";
    std::string detail = region_ ? "; the host starts it each time round its loop or branch" : "";
    if (!region_ && works_in_regions(tasks_[first].device)) {
      reason = "control-flow";
      detail = "; the same GPU's loops and branches are graphs of their own";
    }
    if (parts > 1) {
      detail += fmt::format("; {}'s work is in {} parts", to_string(plan_.devices[tasks_[first].device].name),
                            parts);
      const auto mention = [&](std::string_view relation, TaskId border) {
        const auto [what, code] = describe_border(border);
        detail += fmt::format("; this one {} {}", relation, what);
        reason = code;
      };
      if (!region_) reason = "transfer";
      if (!before_[first].empty()) mention("follows", before_[first].back());
      if (!after_[first].empty()) mention("precedes", after_[first].front());
    }
    int64_t kernels = 0;
    for (const TaskId id : members) kernels += std::ssize(tasks_[id].nodes);
    const std::string how = kernels == 1 ? "it is one kernel, so a CUDA graph would save nothing"
                                         : fmt::format("it is in a CUDA graph of {} kernels", kernels);
    for (const TaskId id : members) {
      for (const NodeId node : tasks_[id].nodes) {
        for (const OriginId origin : graph_.nodes[node].origins())
          log_.note(origin, kernels == 1 ? "launched" : "replayed", reason, "{}{}", how, detail);
      }
    }
  }

  const Plan& plan_;
  const Graph& graph_;
  RegionId region_;
  const IdVector<TaskId, Task>& tasks_;
  DecisionLog& log_;
  IdVector<TaskId, Tasks> successors_;
  std::map<TaskId, TaskId> receivers_;
  IdVector<TaskId, Tasks> before_;
  IdVector<TaskId, Tasks> after_;
  std::vector<Tasks> groups_;
  IdVector<TaskId, size_t> group_of_;
};

}  // namespace

Schedule form_captured_graphs(const Plan& plan, RegionId region, DecisionLog& log) {
  return CaptureGrouper(plan, region, log).run();
}

}  // namespace graphrun
