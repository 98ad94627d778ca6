#include "cli/machine.h"

#include <algorithm>
#include <set>
#include <utility>

#include "cli/commands.h"
#include "cli/config.h"
#include "cli/destinations.h"
#include "cli/launch.h"
#include "cli/machine_file.h"
#include "core/base/text.h"
#include "core/engine/agreement.h"
#include "core/engine/measure_costs.h"
#include "core/engine/measure_hardware.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/numa.h"
#include "devices/sim/sim_device.h"

namespace graphrun::cli {
namespace {

std::set<DeviceName> named_on_command_line(const Options& options, const Workload& workload) {
  std::set<DeviceName> names;
  if (options.plan.placement.device) names.insert(*options.plan.placement.device);
  for (const PinRule& rule : workload.pins) {
    if (rule.device) names.insert(*rule.device);
  }
  return names;
}

/// Those too that the graph's pins name.
std::set<DeviceName> named_devices(const Options& options, const Workload& workload) {
  std::set<DeviceName> names = named_on_command_line(options, workload);
  for (const Origin& origin : workload.origins) {
    if (origin.pin && options.plan.placement.policy != PlacementPolicy::cpu) names.insert(*origin.pin);
  }
  return names;
}

cuda::Options gpu_options(const Options& options) {
  return {options.tf32, options.plan.deterministic, options.flush_denormals, !options.no_cuda_graphs,
          cuda::default_cache_folder()};
}

/// Whether the search for the best placement has anything to decide.
bool searches(const Options& options) {
  return options.plan.placement.policy == PlacementPolicy::automatic && !options.plan.placement.device;
}

/// Starting the driver takes a while, and opening a GPU takes some of its memory, so only named GPUs are
/// kept, unless the placer may choose among them.
cuda::Gpus find_named_gpus(const Options& options, const Workload& workload, DecisionLog& log) {
  std::set<DeviceName> names;
  for (const DeviceName name : named_devices(options, workload)) {
    if (name.task == ranks_of(options).rank()) names.insert({name.kind, name.index});
  }
  if (!searches(options) && std::ranges::count(names, DeviceKind::gpu, &DeviceName::kind) == 0) return {};
  cuda::Gpus gpus = find_gpus(options);
  std::erase_if(gpus.specs,
                [&](const DeviceSpec& spec) { return !searches(options) && !names.contains(spec.name); });
  if (gpus.broken) log.warn("gpu-unusable", "no GPU can be used: " + gpus.absence);
  return gpus;
}

void warn_of_idle_flags(const Options& options, const Workload& workload, DecisionLog& log) {
  if (options.plan.placement.policy == PlacementPolicy::automatic && !searches(options))
    log.warn("flag-ignored", "--device places every unpinned node, which leaves nothing to --placement=auto");
  if (options.plan.placement.policy != PlacementPolicy::cpu) return;
  for (const DeviceName name : named_on_command_line(options, workload)) {
    if (name != DeviceName{}) {
      log.warn("flag-ignored",
               fmt::format("--placement=cpu overrides --device and --pin, so nothing runs on {}",
                           to_string(name)));
    }
  }
}

/// Adds each device that is named and absent, with a warning that says what `run` would do.
void assume_named_devices(Machine& machine, const Options& options, const Workload& workload,
                          DecisionLog& log) {
  const std::set<DeviceName> on_command_line = named_on_command_line(options, workload);
  std::set<DeviceName> names = named_devices(options, workload);
  // A GPU reaches other ranks through its own rank's CPU.
  for (const DeviceName name : std::set(names)) names.insert({.task = name.task});
  for (const DeviceName name : names) {
    if (find_device(machine.devices, name)) continue;
    DeviceSpec spec = name.kind == DeviceKind::gpu ? cuda::nominal_spec(name.index, gpu_options(options))
                                                   : cpu::spec(name.index, "assumed");
    if (const DeviceId twin = find_device(machine.devices, {name.kind, name.index}))
      spec = machine.devices[twin];
    spec.name = name;
    spec.absent = true;
    machine.devices.push_back(spec);
    if (!options.machine_file.empty()) {
      log.warn("device-absent", fmt::format("{} is assumed here, but {} does not list it", to_string(name),
                                            printable(options.machine_file)));
      continue;
    }
    const bool refused = options.plan.placement.strict || on_command_line.contains(name);
    log.warn("device-absent",
             fmt::format("{} is assumed here, but this machine lacks it: `run` would {}; {}", to_string(name),
                         refused ? "refuse to start" : "move its nodes to cpu:0", how_to_get(name)));
  }
}

/// Times the graph's kernels on `here`, for the plans that will be made for `target`.
void measure_for(Machine& target, const Machine& here, const Options& options, Workload& workload,
                 DecisionLog& log, std::optional<Clock::time_point> deadline = std::nullopt) {
  MeasuringOptions how{.on_each_model = searches(options) || !options.machine_file.empty(),
                       .many_threads = choose_concurrency(options.plan.concurrency, target).intra_op > 1,
                       .flush_denormals = options.flush_denormals,
                       .deadline = deadline};
  how.timeout_s = std::min(how.timeout_s, options.timeout_s.value_or(how.timeout_s));
  target.measured = measure_costs(workload, here, options.plan, how, log);
  if (options.machine_file.empty()) target.hardware = measure_hardware(here);
}

/// One device of each model that both this machine and the described one have.
void measure_for_file(Machine& machine, const Options& options, Workload& workload, DecisionLog& log) {
  const DeviceSpecs& described = machine.devices;
  Options local = options;
  local.sim_gpus = std::ranges::any_of(described, &DeviceSpec::simulated) ? 1 : 0;
  Machine here =
      make_machine(local, cpu::discover_topology(), has_real_gpu(machine) ? find_gpus(local) : cuda::Gpus());
  if (here.devices[host].model != described[host].model) {
    log.warn("costs-not-measured",
             fmt::format("the CPU in {} is {} and this one is {}, so its costs are estimates",
                         printable(options.machine_file), quote(described[host].model),
                         quote(here.devices[host].model)));
  }
  std::erase_if(here.devices, [&](const DeviceSpec& spec) {
    return spec.name != DeviceName() && std::ranges::count(described, spec.model, &DeviceSpec::model) == 0;
  });
  measure_for(machine, here, options, workload, log);
}

}  // namespace

cuda::Gpus find_gpus(const Options& options) {
  return options.sim_gpus > 0 ? cuda::Gpus() : cuda::find_gpus(gpu_options(options));
}

Machine make_machine(const Options& options, const cpu::Topology& topology, const cuda::Gpus& gpus) {
  Machine machine{.cores = topology.usable_cores,
                  .memory_bytes = topology.memory_bytes,
                  .memory_reason = topology.memory_reason};
  for (int index = 0; index < options.cpu_devices; ++index)
    machine.devices.push_back(cpu::spec(index, topology.model));
  for (int index = 0; index < options.sim_gpus; ++index) machine.devices.push_back(sim::spec(index));
  const sim::Options simulation{options.sim_shuffle, options.sim_fail_at, options.flush_denormals};
  for (const DeviceSpec& spec : gpus.specs) machine.devices.push_back(spec);
  const std::vector<cpu::Share> shares = cpu::split_machine(topology, options.cpu_devices);
  for (const cpu::Share& share : shares)
    machine.cpu_shares.push_back(static_cast<int>(share.processors.size()));
  machine.open = [simulation, shares, open_gpu = gpus.open](const DeviceSpec& spec) {
    if (spec.name.kind == DeviceKind::cpu) return cpu::make_device(spec, shares[spec.name.index].home);
    return spec.simulated ? sim::make_device(spec, simulation) : open_gpu(spec);
  };
  machine.bind_thread = [shares](int team, int teams) {
    std::vector<int> processors;
    for (size_t device = team; device < shares.size(); device += teams)
      std::ranges::copy(shares[device].processors, std::back_inserter(processors));
    cpu::bind_thread(processors);
  };
  return machine;
}

Machine machine_for(const Options& options, Workload& workload, DecisionLog& log,
                    std::optional<Clock::time_point> deadline) {
  warn_of_idle_flags(options, workload, log);
  const cuda::Gpus gpus = find_named_gpus(options, workload, log);
  Machine machine = make_machine(options, cpu::discover_topology(), gpus);
  Ranks& ranks = ranks_of(options);
  if (ranks.size() > 1) {
    machine.cores = options.launch->seat().cores;
    machine.crowded = options.launch->seat().crowded;
  }
  const Machine own = machine;
  if (ranks.size() > 1) join_machines(ranks, machine);
  const bool all_needed = options.plan.placement.strict && gpus.broken;
  for (const DeviceName name : (all_needed ? named_devices : named_on_command_line)(options, workload)) {
    if (find_device(machine.devices, name)) continue;
    const std::string why = name.kind == DeviceKind::gpu && !gpus.absence.empty() ? ": " + gpus.absence : "";
    refuse("this machine has no {}{}; {}", to_string(name), why, how_to_get(name));
  }
  // Measurements differ from run to run, and so might the plan. Under several ranks, the first takes them.
  const bool worthwhile = searches(options) && machine.devices.size() > 1 && !options.plan.deterministic;
  if (broadcast(ranks, options.measure_costs.value_or(worthwhile))) {
    InputSharer sharer = std::exchange(workload.sharer, {});
    if (ranks.is_first()) measure_for(machine, own, options, workload, log, deadline);
    workload.sharer = std::move(sharer);
    if (ranks.size() > 1) share_measurements(ranks, machine);
  }
  check_config(options, workload, machine, log);
  return machine;
}

Machine assumed_machine(const Options& options, Workload& workload, DecisionLog& log) {
  warn_of_idle_flags(options, workload, log);
  bool measures = options.measure_costs.value_or(false);
  if (options.command == check_command && std::exchange(measures, false))
    log.warn("flag-ignored", "check runs nothing, so its costs are estimates");
  Machine machine;
  if (options.machine_file.empty()) {
    machine = make_machine(options, cpu::discover_topology(), find_named_gpus(options, workload, log));
    if (measures) measure_for(machine, machine, options, workload, log);
  } else {
    machine = read_machine_file(options.machine_file, gpu_options(options));
    protect_read_files(options);
    if (measures) measure_for_file(machine, options, workload, log);
  }
  check_config(options, workload, machine, log);
  assume_named_devices(machine, options, workload, log);
  return machine;
}

}  // namespace graphrun::cli
