#include "core/engine/pipeline.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/engine/placement/search.h"
#include "core/engine/session.h"
#include "core/ir/printer.h"
#include "core/ir/rewriter.h"
#include "core/ir/verifier.h"
#include "core/plan/totals.h"
#include "core/plan/width.h"

namespace graphrun {
namespace {

struct Pass {
  PassInfo info;
  /// `on` is false below the pass's level, or if it is disabled. Some passes have work to do even then.
  void (*run)(Program&, const PassContext&, bool on);
};

template <void (*pass)(Program&, const PassContext&)>
void if_on(Program& program, const PassContext& context, bool on) {
  if (on) pass(program, context);
}

void find_clusters(Program& program, const PassContext& context, bool on) {
  if_on<recognize>(program, context, on);
  if_on<hoist_views>(program, context, on);
  fuse(program, context, on);
}

constexpr std::array passes = {
    Pass{{"prune"}, if_on<prune>},
    Pass{{"simplify", 1}, if_on<simplify>},
    Pass{{"place"}, if_on<place>},
    Pass{{"reformat", 1}, if_on<reformat>},
    Pass{{"collectives"}, if_on<expand_collectives>},
    Pass{{"narrow"}, if_on<narrow_products>},
    Pass{{"winograd", 2}, if_on<choose_winograd>},
    Pass{{"fuse", 2}, find_clusters},
    Pass{{"chain", 2}, if_on<chain>},
    Pass{{"partition"}, if_on<partition>},
    Pass{{"layout", 2}, choose_layouts},
    Pass{{"variables"}, if_on<alias_variables>},
};

void dump(const Program& program, const Machine& machine, const std::filesystem::path& folder, size_t index,
          std::string_view pass) {
  std::error_code ignored;  // Writing the file reports it.
  std::filesystem::create_directories(folder, ignored);
  std::vector<std::string> names;
  for (const DeviceSpec& device : machine.devices) names.push_back(label_of(device));
  write_file(folder / fmt::format("{:02}-{}.txt", index, pass), to_string(program, names));
}

bool is_allowed(std::string_view pass, const PlanOptions& options) {
  // A chain is a cluster too.
  return std::ranges::count(options.disabled_passes, pass) == 0 &&
         (pass != "chain" || is_allowed("fuse", options));
}

/// Those from number `first` up to `end`.
void run_passes(Program& program, size_t first, size_t end, const PassContext& context,
                const Machine& machine, const PlanOptions& options) {
  const bool dumps = !options.dump_folder.empty();
  bool partitioned = false;
  for (size_t index = first; index < end; ++index) {
    const auto [name, level] = passes[index].info;
    context.log.start_pass(name);
    passes[index].run(program, context, options.level >= level && is_allowed(name, options));
    partitioned |= name == "partition";
    if (options.verify || dumps) verify(program, partitioned);
    if (dumps) dump(program, machine, options.dump_folder, index, name);
  }
}

/// The first bound on memory that a plan breaks.
struct Shortage {
  int64_t needed = 0;
  std::string bound;
  int64_t limit = 0;
  DeviceId device;
  int task = 0;        ///< Whose bound it is.
  int64_t excess = 0;  ///< Over all the bounds that it breaks.
};

std::optional<Shortage> find_shortage(const Plan& plan, const Machine& machine, const PlanOptions& options) {
  std::optional<Shortage> shortage;
  const auto check = [&](int64_t needed, const std::string& bound, int64_t limit, DeviceId device, int task) {
    if (needed <= limit) return;
    if (!shortage) shortage = {needed, bound, limit, device, task};
    shortage->excess += std::min(needed - limit, INT64_MAX - shortage->excess);
  };
  const MemoryTotals totals = memory_totals(plan);
  std::map<int, int64_t> counted;  // For each rank: all that it needs, or what is in its host's memory.
  for (const DeviceId device : plan.devices.ids()) {
    const DeviceSpec& spec = plan.devices[device];
    const int64_t needed = checked_add(totals.arena[device], totals.weights[device] + totals.inputs[device]);
    const int task = spec.name.task;
    if (options.memory_limit || spec.memory_bytes == 0) counted[task] = checked_add(counted[task], needed);
    if (spec.memory_bytes > 0)
      check(needed, to_string(spec.name) + "'s memory", spec.memory_bytes, device, task);
  }
  for (const auto& [task, needed] : counted) {
    check(needed, options.memory_limit ? "--memory-limit" : machine.memory_reason,
          options.memory_limit.value_or(machine.memory_bytes), {}, task);
  }
  return shortage;
}

/// It lists the largest values on `device`, or on all of the rank `task` if that is none.
std::string does_not_fit(const Plan& plan, int64_t needed, std::string_view bound, int64_t limit,
                         DeviceId device, int task) {
  std::string text =
      fmt::format("the plan needs {}, and {} is {}; the largest values are:", format_bytes(needed), bound,
                  format_bytes(limit));
  constexpr size_t most_shown = 5;
  std::vector<Holding> all = holdings(plan);
  std::erase_if(all, [&](const Holding& holding) {
    return device ? holding.device != device : plan.devices[holding.device].name.task != task;
  });
  for (const Holding& holding : std::span(all).first(std::min(all.size(), most_shown))) {
    text += fmt::format("\n  {:>9}  {} {} on {}", format_bytes(holding.bytes), holding.kind,
                        quote(holding.name), label_of(plan.devices[holding.device]));
  }
  return text;
}

}  // namespace

std::vector<PassInfo> list_passes() {
  std::vector<PassInfo> list;
  for (const Pass& pass : passes) list.push_back(pass.info);
  list.insert(list.end(), {{"schedule"}, {"memory"}, {"replay"}});
  return list;
}

Plan make_plan(Program program, bool whole_program, const Machine& machine, const PlanOptions& options,
               const CostTable& costs, DecisionLog& log) {
  const auto placing = static_cast<size_t>(
      std::ranges::find(passes, "place", [](const Pass& pass) { return pass.info.name; }) - passes.begin());
  const auto finish = [&](Program rest, const PlacementChoices& choices, const PlanOptions& how,
                          DecisionLog& to) {
    run_passes(rest, placing, passes.size(), {machine.devices, how.placement, to, whole_program, &choices},
               machine, how);
    Plan plan{std::move(rest), machine.devices};
    schedule_for(plan, machine, how, costs, to);
    return plan;
  };
  const PassContext context{machine.devices, options.placement, log, whole_program};
  run_passes(program, 0, placing, context, machine, options);
  if (options.placement.policy != PlacementPolicy::automatic || options.placement.device ||
      machine.devices.size() == 1)
    return finish(std::move(program), {}, options, log);

  PlanOptions quick = options;
  quick.verify = false;
  quick.dump_folder.clear();
  // Unless the passes are being watched, the winner's plan need not be made again.
  const bool watched = log.enabled() || options.verify || !options.dump_folder.empty();
  std::optional<std::pair<Plan, DecisionLog>> best;
  const auto try_out = [&](const PlacementChoices& candidate, FunctionRef<bool(Outcome)> leads) {
    DecisionLog silent(false);
    Plan plan = finish(program, candidate, quick, silent);
    const std::optional<Shortage> shortage = find_shortage(plan, machine, options);
    if (leads({shortage ? shortage->excess : 0, predict(plan, machine, options, costs).step_us}) && !watched)
      best.emplace(std::move(plan), std::move(silent));
  };
  const PlacementChoices choices = search_placement(
      program, context, machine, choose_concurrency(options.concurrency, machine), costs, try_out);
  if (!best) return finish(std::move(program), choices, options, log);
  for (const Warning& warning : best->second.warnings()) log.warn(warning.code, warning.detail);
  return std::move(best->first);
}

void schedule_for(Plan& plan, const Machine& machine, const PlanOptions& options, const CostTable& costs,
                  DecisionLog& log) {
  const ScheduleOptions counts = schedule_options(machine, options);
  schedule_and_allocate(plan, counts, costs, log);
  if (options.deterministic) return;
  share_threads(
      plan, counts, costs,
      [&](const CostTable& table) { return predict(plan, machine, options, table).step_us; }, log);
}

Prediction predict(const Plan& plan, const Machine& machine, const PlanOptions& options,
                   const CostTable& costs) {
  const PoolOptions pool = pool_options(machine, options, {});
  const auto us = [](std::chrono::microseconds time) { return static_cast<double>(time.count()); };
  return predict(plan, costs, machine.hardware,
                 {pool.workers, pool.cores, pool.inter_op, pool.intra_op, pool.teams,
                  machine.hardware.handoff_us, machine.hardware.wake_us, us(PoolOptions::spin_time),
                  us(pool.poll_spin_time), us(PoolOptions::longest_poll_pause)});
}

ScheduleOptions schedule_options(const Machine& machine, const PlanOptions& options) {
  // How a library splits a sum depends on the threads that it is compiled for, so this is fixed.
  constexpr int deterministic_threads = 8;
  const Concurrency counts = choose_concurrency(options.concurrency, machine);
  return {options.deterministic ? deterministic_threads : std::min(counts.intra_op, machine.cores),
          counts.streams};
}

std::optional<std::string> memory_objection(const Plan& plan, const Machine& machine,
                                            const PlanOptions& options) {
  const std::optional<Shortage> shortage = find_shortage(plan, machine, options);
  if (!shortage) return std::nullopt;
  return does_not_fit(plan, shortage->needed, shortage->bound, shortage->limit, shortage->device,
                      shortage->task);
}

}  // namespace graphrun
