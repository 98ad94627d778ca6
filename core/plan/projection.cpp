#include "core/plan/projection.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/text.h"

namespace graphrun {
namespace {

int rank_of(const Plan& plan, DeviceId device) { return plan.devices[device].name.task; }

/// Adds the ranks that have work in a loop or a branch.
void add_ranks_inside(const Plan& plan, const Node& owner, std::set<int>& ranks) {
  for (const RegionId region : regions_of(owner)) {
    for (const Task& task : plan.regions[region].schedule.tasks) {
      ranks.insert(rank_of(plan, task.device));
      if (task.kind == TaskKind::control)
        add_ranks_inside(plan, plan.graph(region).nodes[task.nodes[0]], ranks);
    }
  }
}

/// These are the nodes of one collective's transfers.
struct Participants {
  std::vector<NodeId> sends;
  std::vector<NodeId> recvs;
  double ready_us = 0;
};

std::map<TransferId, Participants> find_collectives(const Program& program, const Graph& graph) {
  std::map<TransferId, Participants> found;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (!node.is<Send, Recv>()) continue;
    const TransferId transfer = node.is<Send>() ? node.as<Send>()->transfer : node.as<Recv>()->transfer;
    const std::optional<Collective>& planned = program.transfers[transfer].collective;
    if (!planned || !planned->across_ranks) continue;
    std::vector<NodeId>& side = node.is<Send>() ? found[planned->first].sends : found[planned->first].recvs;
    side.resize(planned->members);
    side[transfer.index() - planned->first.index()] = id;
  }
  return found;
}

/// Returns the collectives among ranks, in the order in which they should be ready. All that a collective
/// waits for comes before its first Recv, so one that depends on another is later here, and no rank waits in
/// vain.
std::vector<Participants> collectives_in_order(const Plan& plan, RegionId region) {
  const Graph& graph = plan.graph(region);
  std::map<TransferId, Participants> found = find_collectives(plan.program, graph);
  if (found.empty()) return {};
  IdVector<NodeId, double> end_us(graph.nodes.size());
  IdVector<TransferId, double> sent_us(plan.program.transfers.size());
  const auto start_us = [&](NodeId id) {
    double time = 0;
    for_each_predecessor(graph, graph.nodes[id], [&](NodeId other) { time = std::max(time, end_us[other]); });
    return time;
  };
  std::vector<Participants> ordered;
  for (const NodeId id : graph.nodes.ids()) {
    end_us[id] = start_us(id) + plan.segment(region).schedule.nodes[id].cost_us;
    if (const auto* send = graph.nodes[id].as<Send>()) sent_us[send->transfer] = end_us[id];
    const auto* recv = graph.nodes[id].as<Recv>();
    if (recv == nullptr) continue;
    end_us[id] = std::max(end_us[id], sent_us[recv->transfer]);
    const std::optional<Collective>& planned = plan.program.transfers[recv->transfer].collective;
    if (!planned || !planned->across_ranks) continue;
    Participants& all = found.at(planned->first);
    if (id == std::ranges::min(all.recvs)) {
      for (size_t k = 0; k < all.recvs.size(); ++k)
        all.ready_us = std::max({all.ready_us, end_us[all.sends[k]], start_us(all.recvs[k])});
      ordered.push_back(all);
    }
    end_us[id] = all.ready_us;
  }
  std::ranges::stable_sort(ordered, {}, &Participants::ready_us);
  return ordered;
}

class Projector {
 public:
  Projector(const Plan& plan, RegionId region, int rank)
      : plan_(plan), graph_(plan.graph(region)), region_(region), rank_(rank) {}

  ProjectedSegment run() {
    const IdVector<TaskId, Task>& tasks = plan_.segment(region_).schedule.tasks;
    for (const TaskId id : tasks.ids()) result_.duties.push_back(project_task(id, tasks[id]));
    for (const Participants& all : collectives_in_order(plan_, region_)) project_collective(all);
    return std::move(result_);
  }

 private:
  bool is_own(DeviceId device) const { return rank_of(plan_, device) == rank_; }

  Duty project_task(TaskId id, const Task& task) {
    if (task.kind == TaskKind::control) return project_decision(id, graph_.nodes[task.nodes[0]]);
    if (task.kind == TaskKind::recv)
      return project_recv(id, graph_.nodes[task.nodes[0]].as<Recv>()->transfer);
    // Another rank's Send still has to meet its Recv.
    return is_own(task.device) || task.kind == TaskKind::send ? Duty::run : Duty::skip;
  }

  /// A transfer's tag is its number.
  Duty project_recv(TaskId task, TransferId id) {
    const Transfer& transfer = plan_.program.transfers[id];
    if (transfer.collective && transfer.collective->across_ranks) return Duty::cross;
    const bool sends = is_own(transfer.from);
    if (sends == is_own(transfer.to)) return sends ? Duty::run : Duty::cross;
    const auto tag = static_cast<int>(id.index());
    PlannedExchange& exchange = result_.exchanges.emplace_back(PlannedExchange{
        task, RankReceive{rank_of(plan_, transfer.from), tag, transfer.bytes},
        fmt::format("the transfer of {} from {} to {}", quote(transfer.tensor),
                    label_of(plan_.devices[transfer.from]), label_of(plan_.devices[transfer.to]))});
    if (sends) exchange.how = RankSend{{rank_of(plan_, transfer.to)}, tag, transfer.bytes};
    return Duty::cross;
  }

  /// Rank 0 has the condition, and tells the ranks that have work inside. The others pass over the node. The
  /// conditions' tags follow those of the transfers.
  Duty project_decision(TaskId task, const Node& node) {
    std::set<int> inside;
    add_ranks_inside(plan_, node, inside);
    inside.erase(0);
    if (rank_ != 0 && !inside.contains(rank_)) return Duty::skip;
    if (inside.empty()) return Duty::run;
    const auto tag = static_cast<int>(plan_.program.transfers.size() + regions_of(node)[0].index());
    PlannedExchange& exchange = result_.exchanges.emplace_back(PlannedExchange{
        task, RankReceive{0, tag, 1}, "the condition of " + describe(plan_.program.origins[node.origin])});
    if (rank_ == 0) exchange.how = RankSend{{inside.begin(), inside.end()}, tag, 1};
    return Duty::run;
  }

  void project_collective(const Participants& all) {
    const auto own =
        std::ranges::find_if(all.recvs, [&](NodeId id) { return is_own(graph_.nodes[id].device); });
    if (own == all.recvs.end()) return;
    const Transfer& transfer = plan_.program.transfers[graph_.nodes[*own].as<Recv>()->transfer];
    const Collective planned = transfer.collective.value_or(Collective());
    const DType dtype = graph_.type(graph_.nodes[*own].outputs[0]).dtype;
    RankCollective collective{planned.kind, planned.combiner, dtype, transfer.bytes / size_of(dtype)};
    collective.lane = static_cast<int>(segment_index(region_));
    for (size_t k = 0; k < all.recvs.size(); ++k) {
      const Node& member = graph_.nodes[all.recvs[k]];
      collective.members.push_back(rank_of(plan_, member.device));
      const bool gathers = planned.kind == Collective::Kind::all_gather;
      collective.parts.push_back(
          graph_.type(gathers ? graph_.nodes[all.sends[k]].inputs[0] : member.outputs[0]).count());
    }
    const TaskId task = plan_.segment(region_).schedule.nodes[*own].task;
    const TaskId before = std::exchange(latest_[collective.members], task);
    result_.exchanges.push_back({task, std::move(collective),
                                 fmt::format("the {} of {}", transfer.reason, quote(transfer.tensor)),
                                 before});
  }

  const Plan& plan_;
  const Graph& graph_;
  RegionId region_;
  int rank_;
  ProjectedSegment result_;
  std::map<std::vector<int>, TaskId> latest_;  ///< For each list of members, this is their last collective.
};

}  // namespace

Projection project(const Plan& plan, int rank) {
  Projection projection;
  for (const RegionId region : plan.segment_ids()) projection[region] = Projector(plan, region, rank).run();
  return projection;
}

}  // namespace graphrun
