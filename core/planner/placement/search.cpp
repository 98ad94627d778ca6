// Every candidate is judged by planning it to the end and simulating that plan, so fusion, tasks and arenas
// all count. That is costly, so there is a budget. It goes first to the starting points, or openings: all on
// one device, the default policy, and a list schedule. What is left goes to local search.
#include "core/planner/placement/search.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/planner/placement/list_scheduler.h"

namespace graphrun {
namespace {

/// A budget counts the primitives planned. Each plan costs `plan_overhead` more than the primitives in it.
constexpr int64_t whole_budget = 28'000;
constexpr int64_t stage_budget = 2'000;  ///< A stage may be planned during a step, and again for each shape.
constexpr int64_t plan_overhead = 16;

/// A gain below this fraction is not worth a more complicated placement.
constexpr double least_gain = 0.002;

/// The search ends early when this many restarts in a row have found nothing better.
constexpr int most_idle_restarts = 24;

bool is_better(const Outcome& a, const Outcome& b, double gain = least_gain) {
  if (a.excess_bytes != b.excess_bytes) return a.excess_bytes < b.excess_bytes;
  return a.step_us < b.step_us * (1 - gain);
}

Program placed_by_default(Program program, const PassContext& context) {
  DecisionLog silent(false);
  place(program, {context.devices, context.placement, silent, context.whole_program});
  return program;
}

class Search {
 public:
  Search(const Program& program, const PassContext& context, const Machine& machine,
         const Concurrency& counts, const CostTable& costs, TryOut try_out)
      : program_(program),
        devices_(context.devices),
        hardware_(machine.hardware),
        try_out_(try_out),
        problem_(make_placement_problem(placed_by_default(program, context), context, costs,
                                        std::min(counts.intra_op, machine.cores))),
        scheduler_(problem_, machine, counts),
        budget_(context.whole_program ? whole_budget : stage_budget) {
    for_each_graph(program, [&](const Graph& graph) { plan_cost_ += std::ssize(graph.nodes); });
  }

  PlacementChoices run(bool explained) {
    if (problem_.units.empty()) return {};
    std::vector<Assignment> starts = first_candidates();
    std::ranges::stable_sort(starts, {}, [&](const Assignment& start) {
      return std::pair(known_.at(start).excess_bytes, known_.at(start).step_us);
    });
    for (const Assignment& start : starts) descend(start);
    for (int idle = 0; idle < most_idle_restarts && can_afford(); ++idle) {
      const Outcome before = best_outcome_;
      descend(perturbed(best_, idle));
      if (is_better(best_outcome_, before)) idle = -1;
    }
    PlacementChoices choices = choices_for(best_);
    if (explained) explain(choices);
    return choices;
  }

 private:
  bool can_afford() const { return spent_ + plan_cost_ <= budget_; }

  PlacementChoices choices_for(const Assignment& assignment) const {
    PlacementChoices choices(program_.origins.size());
    for (const UnitId unit : assignment.ids()) {
      for (const OriginId origin : problem_.units[unit].origins)
        choices[origin] = {assignment[unit], "predicted-fastest"};
    }
    return choices;
  }

  Outcome judge(const Assignment& assignment, double gain = least_gain) {
    if (const auto found = known_.find(assignment); found != known_.end()) return found->second;
    spent_ += plan_cost_;
    try_out_(choices_for(assignment), [&](Outcome outcome) {
      known_[assignment] = outcome;
      if (!best_.empty() && !is_better(outcome, best_outcome_, gain)) return false;
      best_ = assignment;
      best_outcome_ = outcome;
      return true;
    });
    return known_.at(assignment);
  }

  Assignment all_on(DeviceId device) const {
    Assignment assignment;
    for (const Unit& unit : problem_.units) assignment.push_back(unit.allowed[device] ? device : host);
    return assignment;
  }

  /// Returns assignments that put everything on one device. Devices that are alike, and that no pin names,
  /// would all give the same result, so only one of them is tried when plans are costly.
  std::vector<Assignment> on_single_devices() const {
    std::vector<Assignment> assignments;
    std::set<DeviceName> pinned;
    for (const Origin& origin : program_.origins) pinned.insert(origin.pin.value_or(DeviceName()));
    std::set<std::pair<std::string, std::vector<double>>> seen;
    for (const DeviceId id : devices_.ids()) {
      const DeviceSpec& device = devices_[id];
      const Link there = hardware_.link(devices_[host], device);
      const Link back = hardware_.link(device, devices_[host]);
      const std::vector<double> traits = {static_cast<double>(device.memory_bytes),
                                          device.rates.matmul_flops_per_us,
                                          device.rates.simple_ops_per_us,
                                          device.rates.bytes_per_us,
                                          device.rates.launch_us,
                                          there.latency_us,
                                          there.bytes_per_us,
                                          back.latency_us,
                                          back.bytes_per_us};
      if (seen.emplace(device.model, traits).second || pinned.contains(device.name) ||
          (std::ssize(assignments) + 1) * plan_cost_ <= budget_ / 2)
        assignments.push_back(all_on(id));
    }
    return assignments;
  }

  struct Opening {
    Assignment assignment;
    double gain = least_gain;
    bool scheduled = false;
    double rough_us = 0;
  };

  /// Lists the openings, simplest first; or, if the budget does not cover them all, most promising first.
  std::vector<Opening> openings() {
    std::vector<Opening> all;
    for (Assignment& assignment : on_single_devices()) all.push_back({std::move(assignment), 0});
    all.push_back({problem_.followed});
    all.push_back({.assignment = schedule_within(1), .scheduled = true});
    if (std::ssize(all) * plan_cost_ <= budget_) return all;
    for (Opening& opening : all) opening.rough_us = scheduler_.step_us(opening.assignment);
    std::ranges::stable_sort(all, {}, &Opening::rough_us);
    return all;
  }

  Assignment schedule_within(double share) {
    ListSchedule schedule = scheduler_.run(share);
    crowded_out_ = std::move(schedule.crowded_out);
    return std::move(schedule.assignment);
  }

  /// Judges the openings. The rough model may mislead, so two that fit are planned even beyond the budget.
  std::vector<Assignment> first_candidates() {
    std::vector<Assignment> candidates;
    const auto fits = [](const auto& entry) { return entry.second.excess_bytes == 0; };
    for (Opening& opening : openings()) {
      if (!can_afford() && std::ranges::count_if(known_, fits) >= 2) break;
      Outcome outcome = judge(candidates.emplace_back(std::move(opening.assignment)), opening.gain);
      // The rough model knows the weights, but not all the values that are alive at once.
      for (const double share : {0.9, 0.75, 0.5, 0.25}) {
        if (opening.scheduled && outcome.excess_bytes > 0)
          outcome = judge(candidates.emplace_back(schedule_within(share)));
      }
    }
    return candidates;
  }

  // ---- Local search

  /// Returns `unit`, and the units on its device that it reaches within `depth` edges in one direction.
  std::vector<UnitId> cone(const Assignment& assignment, UnitId unit, std::vector<UnitId> Unit::* edges,
                           size_t depth) const {
    std::vector<UnitId> members = {unit};
    std::set<UnitId> seen = {unit};
    for (size_t next = 0; depth > 0 && next < members.size(); --depth) {
      for (const size_t end = members.size(); next < end; ++next) {
        for (const UnitId other : problem_.units[members[next]].*edges) {
          if (assignment[other] == assignment[unit] && seen.insert(other).second) members.push_back(other);
        }
      }
    }
    return members;
  }

  Assignment moved(Assignment assignment, const std::vector<UnitId>& units, DeviceId device) const {
    for (const UnitId unit : units) {
      if (problem_.units[unit].allowed[device]) assignment[unit] = device;
    }
    return assignment;
  }

  /// Orders the units for local search: first those at a border between devices, since a graph may be too
  /// large for the rest to get a turn, and then by their work.
  std::vector<UnitId> by_promise(const Assignment& assignment) const {
    std::vector<UnitId> order;
    for (const UnitId id : problem_.units.ids()) order.push_back(id);
    std::ranges::stable_sort(order, std::greater(), [&](UnitId id) {
      const Unit& unit = problem_.units[id];
      const auto elsewhere = [&](UnitId other) { return assignment[other] != assignment[id]; };
      return std::pair(
          std::ranges::any_of(unit.producers, elsewhere) || std::ranges::any_of(unit.consumers, elsewhere),
          unit.work_us[assignment[id]]);
    });
    return order;
  }

  bool try_move(Assignment& current, Assignment next) {
    if (!can_afford() || !is_better(judge(next), known_.at(current))) return false;
    current = std::move(next);
    return true;
  }

  /// Tries to move each unit together with its cones of this depth. Returns true if any move was a gain.
  bool sweep(Assignment& current, size_t depth) {
    bool gained = false;
    for (const UnitId unit : can_afford() ? by_promise(current) : std::vector<UnitId>()) {
      for (const DeviceId device : devices_.ids()) {
        for (const auto edges : {&Unit::consumers, &Unit::producers}) {
          if (!can_afford()) return false;
          if (device != current[unit])
            gained |= try_move(current, moved(current, cone(current, unit, edges, depth), device));
        }
      }
    }
    return gained;
  }

  void descend(Assignment current) {
    if (!can_afford()) return;
    judge(current);
    while (!settled_.contains(current) &&
           (sweep(current, 0) || sweep(current, SIZE_MAX) || sweep(current, 1))) {
    }
    settled_.insert(std::move(current));
  }

  size_t draw(size_t count) { return (random_ = hash_mix(random_, 0)) % count; }

  /// Perturbs an assignment for a restart. The more restarts have gained nothing, the more is changed.
  Assignment perturbed(Assignment assignment, int idle) {
    for (int k = 0; k < 2 + idle / 2; ++k) {
      const UnitId unit(draw(assignment.size()));
      const std::vector<UnitId> units = cone(assignment, unit, &Unit::consumers, draw(2));
      assignment = moved(std::move(assignment), units, DeviceId(draw(devices_.size())));
    }
    return assignment;
  }

  // ---- Reasons

  std::string name(DeviceId device) const { return to_string(devices_[device].name); }

  /// The reason cites the best move of this unit alone, if any was tried, or else the unit's own work.
  PlacementChoice reason_for(UnitId id, const std::string& overall) const {
    const Unit& unit = problem_.units[id];
    const DeviceId chosen = best_[id];
    const std::string step = format_duration(best_outcome_.step_us);
    DeviceId rival;
    DeviceId full = crowded_out_[id] != chosen ? crowded_out_[id] : DeviceId();
    std::optional<double> rival_us;
    for (const DeviceId device : devices_.ids()) {
      if (device == chosen || !unit.allowed[device]) continue;
      if (!rival || (!rival_us && unit.work_us[device] < unit.work_us[rival])) rival = device;
      const auto tried =
          std::ssize(known_) > std::ssize(best_) ? known_.find(moved(best_, {id}, device)) : known_.end();
      if (tried == known_.end()) continue;
      const Outcome& outcome = tried->second;
      if (outcome.excess_bytes > best_outcome_.excess_bytes) {
        if (outcome.step_us < best_outcome_.step_us) full = device;
      } else if (!rival_us || outcome.step_us < *rival_us) {
        rival = device;
        rival_us = outcome.step_us;
      }
    }
    if (!rival) return {chosen, "unsupported", "no other device has its operator for these types"};
    if (full)
      return {chosen, "memory",
              fmt::format("{} has no room left for it; a step is predicted at {}", name(full), step)};
    if (rival_us) {
      return {chosen, "predicted-fastest",
              fmt::format("a step is predicted at {}, and at {} with it on {}", step,
                          format_duration(*rival_us), name(rival))};
    }
    return {chosen, "predicted-fastest",
            fmt::format("its own work is predicted at {} here and {} on {}; {}",
                        format_duration(unit.work_us[chosen]), format_duration(unit.work_us[rival]),
                        name(rival), overall)};
  }

  void explain(PlacementChoices& choices) const {
    const std::string overall =
        fmt::format("a step at {}, the least of {} tried", format_duration(best_outcome_.step_us),
                    count_of(std::ssize(known_), "placement"));
    for (const UnitId unit : best_.ids()) {
      const PlacementChoice choice = reason_for(unit, overall);
      for (const OriginId origin : problem_.units[unit].origins) choices[origin] = choice;
    }
  }

  const Program& program_;
  const DeviceSpecs& devices_;
  const Hardware& hardware_;
  TryOut try_out_;
  PlacementProblem problem_;
  ListScheduler scheduler_;
  int64_t budget_;
  int64_t plan_cost_ = plan_overhead;
  int64_t spent_ = 0;
  std::map<Assignment, Outcome> known_;
  std::set<Assignment> settled_;  ///< The assignments at which descents have ended.
  Assignment best_;
  Outcome best_outcome_;
  Assignment crowded_out_;
  uint64_t random_ = 0;
};

}  // namespace

PlacementChoices search_placement(const Program& program, const PassContext& context, const Machine& machine,
                                  const Concurrency& counts, const CostTable& costs, TryOut try_out) {
  return Search(program, context, machine, counts, costs, try_out).run(context.log.enabled());
}

}  // namespace graphrun
