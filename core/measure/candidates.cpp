#include "core/measure/candidates.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/sorted.h"
#include "core/plan/totals.h"
#include "core/planner/pipeline.h"

namespace graphrun {
namespace {

/// Says how much concurrency a plan can use.
struct Room {
  int width = 1;        ///< The most tasks of the CPU that can run side by side.
  bool waits = false;   ///< Some tasks sleep, so running more of them than there are cores can gain.
  bool on_cpu = false;  ///< The CPU has kernels to run.
  int streams = 0;
  std::set<std::pair<OriginId, DeviceId>> places;
};

/// Returns the most tasks at one depth that are worth a thread each.
int width_of(const Schedule& schedule) {
  IdVector<TaskId, int> depth(schedule.tasks.size());
  std::map<int, int> at_depth;
  int width = 1;
  for (const TaskId id : schedule.tasks.ids()) {
    const Task& task = schedule.tasks[id];
    for (const TaskId before : task.predecessors) depth[id] = std::max(depth[id], depth[before]);
    if (task.sender) depth[id] = std::max(depth[id], depth[task.sender]);
    if (task.kind == TaskKind::compute && task.offered) width = std::max(width, ++at_depth[++depth[id]]);
  }
  return width;
}

Room room_in(Workload& workload, const Machine& machine, const PlanOptions& options) {
  LoweredStage lowered = workload.lower_first();
  DecisionLog silent(false);
  const Plan plan = within(workload.model.file, [&] {
    return make_plan(std::move(lowered.program), lowered.stage.last, machine, options,
                     {.measured = machine.measured}, silent);
  });
  Room room;
  for (const RegionId region : plan.segment_ids()) {
    const Schedule& schedule = plan.segment(region).schedule;
    room.width = std::max(room.width, width_of(schedule));
    room.on_cpu |= std::ranges::count(schedule.tasks, TaskKind::compute, &Task::kind) > 0;
    if (std::ranges::count(schedule.tasks, TaskKind::enqueue, &Task::kind) > 0)
      room.streams = std::max(1, streams_used(plan));
    for (const Node& node : plan.graph(region).nodes) {
      for (const OriginId origin : node.origins()) room.places.emplace(origin, node.device);
      room.waits |= node.is<Delay>() && !node.as<Delay>()->busy && !plan.devices[node.device].asynchronous;
    }
  }
  if (lowered.stage.last) return room;
  // Later stages are not planned until they run, so anything may be in them.
  const bool has_streams = options.placement.policy != PlacementPolicy::cpu &&
                           std::ranges::any_of(machine.devices, &DeviceSpec::asynchronous);
  return {std::max(room.width, machine.cores), room.waits, true,
          has_streams ? choose_concurrency(options.concurrency, machine).streams : 0};
}

/// Returns `usual`, and 1, 2, 4... up to `most`; or only `usual` if the user has chosen the count.
std::vector<int> counts_to_try(int asked, int usual, int most) {
  if (asked != 0) return {usual};
  std::vector<int> counts = {usual, most};
  for (int count = 1; count < most; count *= 2) counts.push_back(count);
  sort_unique(counts);
  return counts;
}

}  // namespace

std::vector<Settings> list_candidates(Workload& workload, const Machine& machine, const PlanOptions& options,
                                      std::span<const PlacementPolicy> policies) {
  constexpr int most_sleepers = 64;
  const Concurrency& asked = options.concurrency;
  const Concurrency usual = choose_concurrency(asked, machine);
  std::vector<std::pair<std::pair<int, int>, Settings>> ranked;
  std::set<decltype(Room::places)> placements;
  for (const PlacementPolicy policy : machine.devices.size() > 1 ? policies : policies.first(1)) {
    PlanOptions placed = options;
    placed.placement.policy = policy;
    placed.dump_folder.clear();
    const Room room = room_in(workload, machine, placed);
    if (!room.places.empty() && !placements.insert(room.places).second) continue;
    const bool beyond_cores = room.waits && asked.threads == 0;
    const int widest =
        std::min(room.width, beyond_cores ? std::max(most_sleepers, usual.threads) : usual.threads);
    const int streams = asked.streams != 0 && room.streams != 0 ? asked.streams : room.streams;
    for (const int inter_op : counts_to_try(asked.inter_op, usual.inter_op, widest)) {
      for (const int intra_op :
           counts_to_try(asked.intra_op, usual.intra_op, room.on_cpu ? usual.intra_op : 1)) {
        for (const int count : counts_to_try(asked.streams, streams, streams)) {
          const int changes = (inter_op != usual.inter_op ? 1 : 0) + (intra_op != usual.intra_op ? 1 : 0) +
                              (count != streams ? 1 : 0);
          ranked.push_back({{changes, changes == 0 ? 0 : -inter_op * intra_op},
                            {{asked.threads, inter_op, intra_op, count}, policy}});
        }
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<Settings> candidates;
  for (const auto& entry : ranked) candidates.push_back(entry.second);
  return candidates;
}

}  // namespace graphrun
