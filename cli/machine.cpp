#include "cli/machine.h"

#include <algorithm>
#include <utility>

#include "cli/config.h"
#include "cli/destinations.h"
#include "cli/launch.h"
#include "core/measure/costs.h"
#include "core/measure/hardware.h"
#include "core/planner/device_choice.h"
#include "core/ranks/agreement.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/host/numa.h"
#include "devices/sim/sim_device.h"

namespace graphrun::cli {
namespace {

cuda::Options gpu_options(const MachineFlags& options, bool deterministic) {
  return {options.tf32, deterministic, options.flush_denormals, !options.no_cuda_graphs,
          cuda::default_cache_folder()};
}

DescribeDevice typical_devices(const GraphFlags& options) {
  return [gpu = gpu_options(options, options.plan.deterministic)](DeviceName name, bool simulated) {
    if (name.kind == DeviceKind::cpu) return cpu::spec(name.index, "CPU");
    return simulated ? sim::spec(name.index) : cuda::nominal_spec(name.index, gpu);
  };
}

cuda::Gpus find_named_gpus(const GraphFlags& options, const Workload& workload, DecisionLog& log) {
  cuda::Gpus gpus;
  gpus.specs = choose_gpus(options.plan.placement, workload, ranks_of(options).rank(), [&] {
    gpus = find_gpus(options, options.plan.deterministic);
    return gpus.specs;
  });
  if (gpus.broken) log.warn("gpu-unusable", "no GPU can be used: " + gpus.absence);
  return gpus;
}

MeasuringOptions measuring(const GraphFlags& options,
                           std::optional<Clock::time_point> deadline = std::nullopt) {
  MeasuringOptions how{.flush_denormals = options.flush_denormals, .deadline = deadline};
  how.timeout_s = std::min(how.timeout_s, options.timeout_s.value_or(how.timeout_s));
  return how;
}

/// Finds this machine's devices of the kinds that the `described` machine has.
Machine machine_like(const Machine& described, GraphFlags options) {
  options.sim_gpus = std::ranges::any_of(described.devices, &DeviceSpec::simulated) ? 1 : 0;
  return make_machine(
      options, cpu::discover_topology(),
      has_real_gpu(described) ? find_gpus(options, options.plan.deterministic) : cuda::Gpus());
}

}  // namespace

cuda::Gpus find_gpus(const MachineFlags& options, bool deterministic) {
  return options.sim_gpus > 0 ? cuda::Gpus() : cuda::find_gpus(gpu_options(options, deterministic));
}

Machine make_machine(const MachineFlags& options, const cpu::Topology& topology, const cuda::Gpus& gpus) {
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

Machine machine_for(const GraphFlags& options, Workload& workload, DecisionLog& log,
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
    if (ranks.is_first())
      measure_machine(machine, "", own, workload, options.plan, measuring(options, deadline), log);
    workload.sharer = std::move(sharer);
    if (ranks.size() > 1) share_measurements(ranks, machine);
  }
  check_config(options, workload, machine, log);
  return machine;
}

Machine assumed_machine(const PreviewFlags& options, Workload& workload, DecisionLog& log) {
  warn_of_idle_flags(options.plan.placement, workload, log);
  const bool described = !options.machine_file.empty();
  Machine machine =
      described
          ? read_machine_file(options.machine_file, typical_devices(options), options.plan.deterministic)
          : make_machine(options, cpu::discover_topology(), find_named_gpus(options, workload, log));
  protect_from_dumps(options);
  if (options.measure_costs.value_or(false)) {
    measure_machine(machine, options.machine_file, described ? machine_like(machine, options) : machine,
                    workload, options.plan, measuring(options), log);
  }
  check_config(options, workload, machine, log);
  assume_named_devices(machine, options.machine_file, typical_devices(options), options.plan.placement,
                       workload, log);
  return machine;
}

}  // namespace graphrun::cli
