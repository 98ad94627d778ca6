// What the executor does under several ranks.
//
// Every rank walks all the tasks, and another rank's kernels take no time. So each keeps the whole order of
// the plan among its own tasks, which the memory plan relies on. Once a transfer's Send and Recv have both
// been reached, its source sends and its destination receives, and on both the Recv ends when that has.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/text.h"
#include "core/exec/live_task.h"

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

/// The transfers of one collective, as their nodes.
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

/// The collectives among ranks, in the order in which they should be ready. All that a collective waits for
/// comes before its first Recv, so one that depends on another is later here, and no rank waits in vain.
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

}  // namespace

/// For a task of another rank, or a transfer between two. False if the task is all this rank's own.
bool Executor::prepare_crossing(LiveTask& live) {
  const Task& task = live.task;
  if (task.kind == TaskKind::control) {
    prepare_decision(live);
    return live.kind != TaskKind::control;
  }
  if (task.kind != TaskKind::recv) {
    if (!live.elsewhere || task.kind == TaskKind::send) return false;
    live.kind = TaskKind::fence;
    return true;
  }
  const TransferId id = plan_.graph(live.segment.region).nodes[task.nodes[0]].as<Recv>()->transfer;
  const Transfer& transfer = plan_.program.transfers[id];
  const bool sends = runtime_.is_local(transfer.from);
  const bool collective = transfer.collective && transfer.collective->across_ranks;
  if (sends && !live.elsewhere && !collective) return false;
  live.pair_with_send(id);
  live.crossing = std::make_unique<Crossing>();
  if (collective || (!sends && live.elsewhere)) return true;

  const auto tag = static_cast<int>(id.index());
  std::string what =
      fmt::format("the transfer of {} from {} to {}", quote(transfer.tensor),
                  label_of(plan_.devices[transfer.from]), label_of(plan_.devices[transfer.to]));
  Ranks& ranks = *runtime_.ranks();
  live.crossing->exchange =
      sends ? ranks.make_send({rank_of(plan_, transfer.to)}, tag, transfer.bytes, std::move(what))
            : ranks.make_receive(rank_of(plan_, transfer.from), tag, transfer.bytes, std::move(what));
  live.event = live.crossing->exchange.get();
  return true;
}

/// Rank 0 has the condition, and tells the ranks that have work inside. The others pass over it.
void Executor::prepare_decision(LiveTask& live) {
  const Node& node = plan_.graph(live.segment.region).nodes[live.task.nodes[0]];
  Ranks& ranks = *runtime_.ranks();
  std::set<int> inside;
  add_ranks_inside(plan_, node, inside);
  inside.erase(0);
  if (live.elsewhere && !inside.contains(ranks.rank())) live.kind = TaskKind::fence;
  if (live.kind != TaskKind::control || inside.empty()) return;
  const auto tag = static_cast<int>(plan_.program.transfers.size() + regions_of(node)[0].index());
  std::string what = "the condition of " + describe(plan_.program.origins[node.origin]);
  live.crossing = std::make_unique<Crossing>();
  live.crossing->exchange = live.elsewhere
                                ? ranks.make_receive(0, tag, 1, std::move(what))
                                : ranks.make_send({inside.begin(), inside.end()}, tag, 1, std::move(what));
  live.event = live.crossing->exchange.get();
}

void Executor::prepare_rank_collectives(LiveSegment& live) {
  const Graph& graph = plan_.graph(live.region);
  std::map<std::vector<int>, LiveTask*> latest;
  for (const Participants& all : collectives_in_order(plan_, live.region)) {
    const auto own =
        std::ranges::find_if(all.recvs, [&](NodeId id) { return runtime_.is_local(graph.nodes[id].device); });
    if (own == all.recvs.end()) continue;
    LiveTask& recv = live.tasks[plan_.segment(live.region).schedule.nodes[*own].task.index()];
    const Transfer& transfer = plan_.program.transfers[recv.transfer];
    const Collective planned = transfer.collective.value_or(Collective());
    const DType dtype = graph.type(graph.nodes[*own].outputs[0]).dtype;
    RankCollective collective{planned.kind, planned.combiner, dtype, transfer.bytes / size_of(dtype)};
    collective.lane = static_cast<int>(segment_index(live.region));
    for (size_t k = 0; k < all.recvs.size(); ++k) {
      const Node& member = graph.nodes[all.recvs[k]];
      collective.members.push_back(rank_of(plan_, member.device));
      const bool gathers = planned.kind == Collective::Kind::all_gather;
      collective.parts.push_back(
          graph.type(gathers ? graph.nodes[all.sends[k]].inputs[0] : member.outputs[0]).count());
    }
    recv.crossing->exchange = runtime_.ranks()->make_collective(
        collective, fmt::format("the {} of {}", transfer.reason, quote(transfer.tensor)));
    recv.event = recv.crossing->exchange.get();
    if (LiveTask* before = std::exchange(latest[collective.members], &recv)) {
      before->crossing->next = &recv;
      recv.crossing->queued = true;
    }
  }
}

/// Both sides of a transfer have been reached, and one at least is another rank's.
void Executor::cross(LiveTask& recv, Agenda& agenda) {
  if (!recv.crossing->exchange) return complete(recv, agenda);
  for (LiveTask* task = &recv; task != nullptr && task->crossing->take_turn();) {
    LiveTask& started = *std::exchange(task, task->crossing->next);
    if (recorder_ != nullptr) started.times[1].start = Clock::now();
    started.crossing->exchange->start(started.calls[0].buffers[0], started.partner->calls[0].buffers[0]);
    await_crossing(started, agenda);
  }
}

/// Whether every rank inside a loop or a branch has its condition. If not, it comes back to decide().
bool Executor::share_condition(LiveTask& task, Agenda& agenda) {
  Crossing& crossing = *task.crossing;
  if (std::exchange(crossing.shared, false)) return true;
  crossing.exchange->start(&crossing.condition, task.condition);
  await_crossing(task, agenda);
  return false;
}

void Executor::await_crossing(LiveTask& task, Agenda& agenda) {
  if (task.event->done()) return conclude_crossing(task, agenda);
  task.crossing->waiting.store(true, std::memory_order_relaxed);
  agenda.worker.pool().watch(task);
}

void Executor::conclude_crossing(LiveTask& task, Agenda& agenda) {
  task.crossing->waiting.store(false, std::memory_order_relaxed);
  if (task.kind == TaskKind::control) {
    task.crossing->shared = true;
    return agenda.pending.push(task);
  }
  if (recorder_ != nullptr && !task.elsewhere) {
    const int worker = agenda.worker.index();
    const Transfer& transfer = plan_.program.transfers[task.transfer];
    const Clock::time_point now = Clock::now();
    if (transfer.bytes > 0) {
      recorder_->record(worker, task.sites[1],
                        {transfer.collective ? Row::Kind::collectives : Row::Kind::copies_in},
                        {task.times[1].start, now});
    }
    recorder_->record(worker, task.sites[0], {Row::Kind::worker, worker}, {now, Clock::now()});
  }
  complete(task, agenda);
}

}  // namespace graphrun
