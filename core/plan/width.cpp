// With a thread for each task, a task may run anywhere between its earliest start and its latest end. Its
// work is spread evenly over that window, and compared with all that is spread there.
#include "core/plan/width.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "core/base/text.h"
#include "core/plan/schedule.h"

namespace graphrun {
namespace {

struct Span {
  double start = 0;
  double end = 0;
};

template <typename Visit>
void for_each_before(const Task& task, const Visit& visit) {
  std::ranges::for_each(task.predecessors, visit);
  if (task.sender) visit(task.sender);
}

IdVector<TaskId, Span> windows_of(const IdVector<TaskId, Task>& tasks) {
  IdVector<TaskId, Span> windows(tasks.size());
  double length = 0;
  for (const TaskId id : tasks.ids()) {
    double& start = windows[id].start;
    for_each_before(tasks[id], [&](TaskId before) {
      start = std::max(start, windows[before].start + tasks[before].cost_us);
    });
    length = std::max(length, start + tasks[id].cost_us);
  }
  for (Span& window : windows) window.end = length;
  for (const TaskId id : std::views::reverse(tasks.ids())) {
    for_each_before(tasks[id], [&](TaskId before) {
      windows[before].end = std::min(windows[before].end, windows[id].end - tasks[id].cost_us);
    });
  }
  return windows;
}

/// From 0 to 1.
IdVector<TaskId, double> shares_of(const IdVector<TaskId, Task>& tasks) {
  const IdVector<TaskId, Span> windows = windows_of(tasks);
  const auto counts = [&](TaskId id) {
    return tasks[id].kind == TaskKind::compute && tasks[id].offered && windows[id].end > windows[id].start;
  };
  // First the change in density at each moment, and then the work that is spread before it.
  std::map<std::pair<DeviceId, double>, double> timeline;
  for (const TaskId id : tasks.ids() | std::views::filter(counts)) {
    const double density = tasks[id].cost_us / (windows[id].end - windows[id].start);
    timeline[{tasks[id].device, windows[id].start}] += density;
    timeline[{tasks[id].device, windows[id].end}] -= density;
  }
  double density = 0;
  double work = 0;
  double last = 0;
  for (auto& [moment, entry] : timeline) {
    work += density * (moment.second - last);
    last = moment.second;
    density += std::exchange(entry, work);
  }
  IdVector<TaskId, double> shares(tasks.size(), 1);
  for (const TaskId id : tasks.ids() | std::views::filter(counts)) {
    const double beside =
        timeline[{tasks[id].device, windows[id].end}] - timeline[{tasks[id].device, windows[id].start}];
    if (beside > tasks[id].cost_us) shares[id] = tasks[id].cost_us / beside;
  }
  return shares;
}

Schedule& schedule_of(Plan& plan, RegionId region) {
  return (region ? plan.regions[region] : plan.main).schedule;
}

bool has_rivals_for_threads(const Schedule& schedule) {
  const auto takes_threads = [&](const Task& task) {
    return std::ranges::any_of(task.nodes, [&](NodeId id) { return schedule.nodes[id].threads > 1; });
  };
  return schedule.tasks.size() > 1 && std::ranges::any_of(schedule.tasks, takes_threads);
}

/// A kernel that has other work beside it.
struct Claim {
  NodeKey node;
  int wanted = 1;
  double share = 1;
};

std::vector<Claim> claims_of(const Plan& plan) {
  std::vector<Claim> claims;
  for (const RegionId region : plan.segment_ids()) {
    const Schedule& schedule = plan.segment(region).schedule;
    const IdVector<TaskId, double> shares = shares_of(schedule.tasks);
    for (const NodeId id : schedule.nodes.ids()) {
      const NodeSchedule& entry = schedule.nodes[id];
      if (entry.threads > 1 && shares[entry.task] < 1)
        claims.push_back({{region, id}, entry.threads, shares[entry.task]});
    }
  }
  return claims;
}

/// Gives each its share of `threads`, rounded up.
void grant(Plan& plan, const std::vector<Claim>& claims, double threads) {
  constexpr double rounding_error = 1e-3;
  for (const Claim& claim : claims) {
    schedule_of(plan, claim.node.first).nodes[claim.node.second].threads = static_cast<int>(
        std::clamp<double>(std::ceil(claim.share * threads - rounding_error), 1, claim.wanted));
  }
}

void explain(const Plan& plan, const std::vector<Claim>& claims, double before_us, double after_us,
             DecisionLog& log) {
  for (const Claim& claim : claims) {
    const auto [region, id] = claim.node;
    const int threads = plan.segment(region).schedule.nodes[id].threads;
    for (const OriginId origin :
         threads < claim.wanted ? plan.graph(region).nodes[id].origins() : std::span<const OriginId>()) {
      log.note(origin, "narrowed", "width",
               "it gets {} of the {} that it could use, as its task is {:.0f}% of the work that may run at "
               "the time; "
               "sharing so is predicted to take a step from {} to {}",
               threads, count_of(claim.wanted, "thread"), 100 * claim.share, format_duration(before_us),
               format_duration(after_us));
    }
  }
}

}  // namespace

void share_threads(Plan& plan, const ScheduleOptions& options, const CostTable& costs,
                   FunctionRef<double(const CostTable&)> step_us, DecisionLog& log) {
  // A cap leaves cores idle where an estimate is wrong, so it must promise this much.
  constexpr double least_gain = 0.01;
  const std::vector<RegionId> regions = plan.segment_ids();
  // Of two threads, nothing is to be won by keeping one back.
  if (options.intra_op <= 2 || std::ranges::none_of(regions, [&](RegionId id) {
        return has_rivals_for_threads(plan.segment(id).schedule);
      }))
    return;
  // How a kernel splits its work must not depend on what happened to be timed in this process.
  const CostTable steady{.measured = costs.measured};
  const bool timed = costs.handoff_us || !costs.node_us.empty();
  std::map<RegionId, Schedule> set_aside;
  DecisionLog silent(false);
  for (const RegionId id : timed ? regions : std::vector<RegionId>())
    set_aside[id] = std::exchange(schedule_of(plan, id), schedule(plan, id, options, steady, silent));

  const std::vector<Claim> claims = claims_of(plan);
  const double unshared_us = claims.empty() ? 0 : step_us(steady);
  double best_us = unshared_us * (1 - least_gain);
  double best_threads = std::numeric_limits<double>::max();
  // With a few more seats than threads, a branch that ends early leaves none idle.
  for (const double seats_per_thread : claims.empty() ? std::vector<double>() : std::vector{1.5, 1.25, 1.0}) {
    grant(plan, claims, seats_per_thread * options.intra_op);
    if (const double time = step_us(steady); time < best_us) {
      best_us = time;
      best_threads = seats_per_thread * options.intra_op;
    }
  }
  for (auto& [id, kept] : set_aside) schedule_of(plan, id) = std::move(kept);
  grant(plan, claims, best_threads);
  log.start_pass("schedule");
  if (log.enabled()) explain(plan, claims, unshared_us, best_us, log);
}

}  // namespace graphrun
