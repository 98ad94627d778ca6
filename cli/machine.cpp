#include "cli/machine.h"

#include <algorithm>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/config.h"
#include "cli/destinations.h"
#include "cli/launch.h"
#include "core/measure/costs.h"
#include "core/planner/device_choice.h"
#include "core/ranks/agreement.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/host/numa.h"
#include "devices/sim/sim_device.h"

namespace graphrun::cli {
namespace {

cuda::Options gpu_options(const Options& options) {
  return {options.tf32, options.plan.deterministic, options.flush_denormals, !options.no_cuda_graphs,
          cuda::default_cache_folder()};
}

DescribeDevice typical_devices(const Options& options) {
  return [gpu = gpu_options(options)](DeviceName name, bool simulated) {
    if (name.kind == DeviceKind::cpu) return cpu::spec(name.index, "CPU");
    return simulated ? sim::spec(name.index) : cuda::nominal_spec(name.index, gpu);
  };
}

cuda::Gpus find_named_gpus(const Options& options, const Workload& workload, DecisionLog& log) {
  cuda::Gpus gpus;
  gpus.specs = choose_gpus(options.plan.placement, workload, ranks_of(options).rank(), [&] {
    gpus = find_gpus(options);
    return gpus.specs;
  });
  if (gpus.broken) log.warn("gpu-unusable", "no GPU can be used: " + gpus.absence);
  return gpus;
}

void measure_for(Machine& target, const Machine& here, const Options& options, Workload& workload,
                 DecisionLog& log, std::optional<Clock::time_point> deadline = std::nullopt) {
  MeasuringOptions how{.flush_denormals = options.flush_denormals, .deadline = deadline};
  how.timeout_s = std::min(how.timeout_s, options.timeout_s.value_or(how.timeout_s));
  measure_machine(target, options.machine_file, here, workload, options.plan, how, log);
}

/// Finds this machine's devices of the kinds that the `described` machine has.
Machine machine_like(const Machine& described, Options options) {
  options.sim_gpus = std::ranges::any_of(described.devices, &DeviceSpec::simulated) ? 1 : 0;
  return make_machine(options, cpu::discover_topology(),
                      has_real_gpu(described) ? find_gpus(options) : cuda::Gpus());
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
  warn_of_idle_flags(options.plan.placement, workload, log);
  const cuda::Gpus gpus = find_named_gpus(options, workload, log);
  Machine machine = make_machine(options, cpu::discover_topology(), gpus);
  Ranks& ranks = ranks_of(options);
  if (ranks.size() > 1) {
    machine.cores = options.launch->seat().cores;
    machine.crowded = options.launch->seat().crowded;
  }
  const Machine own = machine;
  if (ranks.size() > 1) join_machines(ranks, machine);
  require_named_devices(machine, options.plan.placement, workload, gpus.absence, gpus.broken);
  // Under several ranks, the first takes the measurements.
  if (broadcast(ranks, options.measure_costs.value_or(worth_measuring(machine, options.plan)))) {
    InputSharer sharer = std::exchange(workload.sharer, {});
    if (ranks.is_first()) measure_for(machine, own, options, workload, log, deadline);
    workload.sharer = std::move(sharer);
    if (ranks.size() > 1) share_measurements(ranks, machine);
  }
  check_config(options, workload, machine, log);
  return machine;
}

Machine assumed_machine(const Options& options, Workload& workload, DecisionLog& log) {
  warn_of_idle_flags(options.plan.placement, workload, log);
  bool measures = options.measure_costs.value_or(false);
  if (options.command == check_command && std::exchange(measures, false))
    log.warn("flag-ignored", "check runs nothing, so its costs are estimates");
  Machine machine;
  if (options.machine_file.empty()) {
    machine = make_machine(options, cpu::discover_topology(), find_named_gpus(options, workload, log));
    if (measures) measure_for(machine, machine, options, workload, log);
  } else {
    machine = read_machine_file(options.machine_file, typical_devices(options), options.plan.deterministic);
    protect_read_files(options);
    if (measures) measure_for(machine, machine_like(machine, options), options, workload, log);
  }
  check_config(options, workload, machine, log);
  assume_named_devices(machine, options.machine_file, typical_devices(options), options.plan.placement,
                       workload, log);
  return machine;
}

}  // namespace graphrun::cli
