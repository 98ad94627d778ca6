#include "core/engine/pipeline.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/ir/printer.h"
#include "core/ir/rewriter.h"
#include "core/ir/verifier.h"
#include "core/plan/totals.h"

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
    Pass{{"fuse", 2}, find_clusters},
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

/// It lists the largest values on `device`, or on all if that is none.
std::string does_not_fit(const Plan& plan, int64_t needed, std::string_view bound, int64_t limit,
                         DeviceId device) {
  std::string text =
      fmt::format("the plan needs {}, and {} is {}; the largest values are:", format_bytes(needed), bound,
                  format_bytes(limit));
  constexpr size_t most_shown = 5;
  std::vector<Holding> all = holdings(plan);
  std::erase_if(all, [&](const Holding& holding) { return device && holding.device != device; });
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
  const PassContext context{machine.devices, options.placement, log, whole_program};
  const bool dumps = !options.dump_folder.empty();
  bool partitioned = false;
  for (size_t index = 0; index < passes.size(); ++index) {
    const auto [name, level] = passes[index].info;
    log.start_pass(name);
    passes[index].run(program, context,
                      options.level >= level && std::ranges::count(options.disabled_passes, name) == 0);
    partitioned |= name == "partition";
    if (options.verify || dumps) verify(program, partitioned);
    if (dumps) dump(program, machine, options.dump_folder, index, name);
  }
  Plan plan{std::move(program), machine.devices};
  schedule_and_allocate(plan, schedule_options(machine, options), costs, log);
  return plan;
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
  const MemoryTotals totals = memory_totals(plan);
  int64_t in_all = 0;
  int64_t on_host = 0;
  for (const DeviceId device : plan.devices.ids()) {
    const DeviceSpec& spec = plan.devices[device];
    const int64_t needed = checked_add(totals.arena[device], totals.weights[device] + totals.inputs[device]);
    in_all = checked_add(in_all, needed);
    if (spec.memory_bytes == 0) {
      on_host += needed;
    } else if (needed > spec.memory_bytes) {
      return does_not_fit(plan, needed, to_string(spec.name) + "'s memory", spec.memory_bytes, device);
    }
  }
  const int64_t needed = options.memory_limit ? in_all : on_host;
  const int64_t limit = options.memory_limit.value_or(machine.memory_bytes);
  if (needed <= limit) return std::nullopt;
  return does_not_fit(plan, needed, options.memory_limit ? "--memory-limit" : machine.memory_reason, limit,
                      {});
}

}  // namespace graphrun
