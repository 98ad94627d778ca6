#include "cli/setup.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "cli/commands.h"
#include "cli/config.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/launch.h"
#include "cli/machine_file.h"
#include "core/base/text.h"
#include "core/engine/agreement.h"
#include "core/engine/measure_costs.h"
#include "core/engine/measure_hardware.h"
#include "core/engine/pipeline.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/numa.h"
#include "devices/sim/sim_device.h"

namespace graphrun::cli {
namespace {

/// Names may hold `=`. What follows it in a --pin or a --dim never does, so there the last one splits.
std::pair<std::string, std::string> split(const std::string& text, size_t equals, std::string_view flag,
                                          std::string_view form) {
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
    refuse("{} {}: write it as {}", flag, quote(text), form);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

GivenInput parse_input(const std::string& text) {
  const auto [name, value] = split(text, text.find('='), "--input", "NAME=FILE or NAME=[1,2]");
  std::error_code ignored;
  const bool looks_literal = std::string_view("[{-\"").find(value[0]) != std::string_view::npos ||
                             value == "true" || value == "false" ||
                             value.find_first_not_of("0123456789.eE+-") == std::string::npos;
  if (!looks_literal || std::filesystem::exists(value, ignored)) return {name, read_value(value), value};
  return {name, within("--input " + quote(name), [&] { return parse_value(value); }), "literal"};
}

std::pair<std::string, int64_t> parse_dim(const std::string& text) {
  const auto [name, value] = split(text, text.rfind('='), "--dim", "NAME=N");
  int64_t size = 0;
  const auto [end, problem] = std::from_chars(value.data(), value.data() + value.size(), size);
  const std::string_view rest = end;
  const bool whole =
      rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == std::string_view::npos);
  if (problem != std::errc() || !whole || size < 0)
    refuse("--dim {}: {} is not a size", quote(name), quote(value));
  return {name, size};
}

PinRule parse_pin(const std::string& text) {
  const auto [glob, device] = split(text, text.rfind('='), "--pin", "GLOB=DEVICE");
  if (lower_case(device) == "auto") return {glob};
  return {glob, within("--pin " + quote(glob), [&] { return parse_device_name(device); })};
}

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
    if (name.task == (options.launch != nullptr ? ranks_of(options)->rank() : 0))
      names.insert({name.kind, name.index});
  }
  if (!searches(options) && std::ranges::count(names, DeviceKind::gpu, &DeviceName::kind) == 0) return {};
  cuda::Gpus gpus = find_gpus(options);
  std::erase_if(gpus.specs,
                [&](const DeviceSpec& spec) { return !searches(options) && !names.contains(spec.name); });
  if (gpus.broken) log.warn("gpu-unusable", "no GPU can be used: " + gpus.absence);
  return gpus;
}

void warn_of_idle_flags(const Options& options, const Workload& workload, DecisionLog& log) {
  if (options.expect.empty() && (options.tolerance.relative || options.tolerance.absolute))
    log.warn("flag-ignored", "--rtol and --atol do nothing without --expect");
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
void assume_named_devices(const Options& options, Preview& preview) {
  const std::set<DeviceName> on_command_line = named_on_command_line(options, *preview.workload);
  std::set<DeviceName> names = named_devices(options, *preview.workload);
  // A GPU reaches other ranks through its own rank's CPU.
  for (const DeviceName name : std::set(names)) names.insert({.task = name.task});
  for (const DeviceName name : names) {
    if (find_device(preview.machine.devices, name)) continue;
    DeviceSpec spec = name.kind == DeviceKind::gpu ? cuda::nominal_spec(name.index, gpu_options(options))
                                                   : cpu::spec(name.index, "assumed");
    if (const DeviceId twin = find_device(preview.machine.devices, {name.kind, name.index}))
      spec = preview.machine.devices[twin];
    spec.name = name;
    spec.absent = true;
    preview.machine.devices.push_back(spec);
    if (!options.machine_file.empty()) {
      preview.log.warn("device-absent", fmt::format("{} is assumed here, but {} does not list it",
                                                    to_string(name), printable(options.machine_file)));
      continue;
    }
    const bool refused = options.plan.placement.strict || on_command_line.contains(name);
    preview.log.warn(
        "device-absent",
        fmt::format("{} is assumed here, but this machine lacks it: `run` would {}; {}", to_string(name),
                    refused ? "refuse to start" : "move its nodes to cpu:0", how_to_get(name)));
  }
}

/// Times the graph's kernels on `here`, for the plans that will be made for `target`.
void measure_for(Machine& target, const Machine& here, const Options& options, Workload& workload,
                 DecisionLog& log) {
  MeasuringOptions how{.on_each_model = searches(options) || !options.machine_file.empty(),
                       .many_threads = choose_concurrency(options.plan.concurrency, target).intra_op > 1,
                       .flush_denormals = options.flush_denormals};
  how.timeout_s = std::min(how.timeout_s, options.timeout_s.value_or(how.timeout_s));
  target.measured = measure_costs(workload, here, options.plan, how, log);
  if (options.machine_file.empty()) target.hardware = measure_hardware(here);
}

/// One device of each model that both this machine and the described one have.
void measure_for_file(const Options& options, Preview& preview) {
  const DeviceSpecs& described = preview.machine.devices;
  Options local = options;
  local.sim_gpus = std::ranges::any_of(described, &DeviceSpec::simulated) ? 1 : 0;
  Machine here = make_machine(local, cpu::discover_topology(),
                              has_real_gpu(preview.machine) ? find_gpus(local) : cuda::Gpus());
  if (here.devices[host].model != described[host].model) {
    preview.log.warn("costs-not-measured",
                     fmt::format("the CPU in {} is {} and this one is {}, so its costs are estimates",
                                 printable(options.machine_file), quote(described[host].model),
                                 quote(here.devices[host].model)));
  }
  std::erase_if(here.devices, [&](const DeviceSpec& spec) {
    return spec.name != DeviceName() && std::ranges::count(described, spec.model, &DeviceSpec::model) == 0;
  });
  measure_for(preview.machine, here, options, *preview.workload, preview.log);
}

void choose_machine(const Options& options, Preview& preview) {
  const bool measures = options.measure_costs.value_or(false) && options.command != check_command;
  if (!options.machine_file.empty()) {
    preview.machine = read_machine_file(options.machine_file, gpu_options(options));
    if (measures) measure_for_file(options, preview);
    return;
  }
  preview.machine = make_machine(options, cpu::discover_topology(),
                                 find_named_gpus(options, *preview.workload, preview.log));
  if (measures) measure_for(preview.machine, preview.machine, options, *preview.workload, preview.log);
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

Machine machine_for(const Options& options, Workload& workload, DecisionLog& log) {
  const cuda::Gpus gpus = find_named_gpus(options, workload, log);
  Machine machine = make_machine(options, cpu::discover_topology(), gpus);
  Ranks* const ranks = ranks_of(options);
  if (ranks != nullptr) {
    machine.cores = options.launch->seat().cores;
    machine.crowded = options.launch->seat().crowded;
  }
  const Machine own = machine;
  if (ranks != nullptr) join_machines(*ranks, machine);
  for (const DeviceName name : options.plan.placement.strict&& gpus.broken
                                   ? named_devices(options, workload)
                                   : named_on_command_line(options, workload)) {
    if (find_device(machine.devices, name)) continue;
    const std::string why = name.kind == DeviceKind::gpu && !gpus.absence.empty() ? ": " + gpus.absence : "";
    refuse("this machine has no {}{}; {}", to_string(name), why, how_to_get(name));
  }
  // Measurements differ from run to run, and so might the plan. Under several ranks, the first takes them.
  const bool worthwhile = searches(options) && machine.devices.size() > 1 && !options.plan.deterministic;
  if (first_says(ranks, options.measure_costs.value_or(worthwhile))) {
    workload.ranks = nullptr;
    if (is_first(ranks)) measure_for(machine, own, options, workload, log);
    workload.ranks = ranks;
    if (ranks != nullptr) share_measurements(*ranks, machine);
  }
  check_config(options, workload, machine, log);
  return machine;
}

std::unique_ptr<Workload> load_workload(const Options& options, DecisionLog& log,
                                        std::vector<NamedValue>* expected,
                                        std::vector<std::string>* problems) {
  WorkloadOptions wanted{.fetches = options.fetches, .targets = options.targets, .seed = options.seed};
  for (const std::string& text : options.dims)
    wanted.dims.insert_or_assign(parse_dim(text).first, parse_dim(text).second);
  std::ranges::transform(options.pins, std::back_inserter(wanted.pins), parse_pin);

  const OperatorCatalog catalog = operator_catalog();
  std::vector<std::filesystem::path> sources = {options.graph};
  Model model = read_model(
      options.graph, {{options.allowed_folders.begin(), options.allowed_folders.end()}, &catalog, &sources},
      problems);
  protect_sources(options, sources);
  if (!options.load_variables.empty()) {
    const std::vector<NamedValue> values = read_values(options.load_variables);
    within(printable(options.load_variables), [&] { set_variables(model, values); });
  }
  wanted.ranks = ranks_of(options);
  const bool reads = is_first(wanted.ranks);
  if (reads && !options.load_inputs.empty()) {
    TestDataRole role;
    for (const ModelInput& input : model.inputs) role.names.push_back(input.name);
    for (NamedValue& value : read_values(options.load_inputs, role))
      wanted.inputs.push_back({value.name, std::move(value.value), options.load_inputs});
  }
  if (reads) std::ranges::transform(options.inputs, std::back_inserter(wanted.inputs), parse_input);
  if (reads && expected != nullptr && !options.expect.empty()) {
    *expected = read_values(options.expect, {"output", model.graph.outputs});
    if (expected->empty()) refuse("{}: it holds no values to compare with", printable(options.expect));
    for (const NamedValue& value : *expected) wanted.also_fetch.push_back(value.name);
  }
  announce_inputs(wanted.ranks, model, wanted.inputs);
  wanted.also_fetch = from_first(wanted.ranks, wanted.also_fetch);

  auto workload = std::make_unique<Workload>(std::move(model), std::move(wanted), log, problems);
  for (const PinRule& rule : workload->pins) {
    log_note(fmt::format("--pin {} matches {}, now {}", quote(rule.glob), count_of(rule.matches, "node"),
                         rule.device ? "pinned to " + to_string(*rule.device) : "unpinned"));
  }
  for (const AssumedDim& dim : workload->inputs.assumed()) {
    log.warn("dim-assumed", fmt::format("the dimension {} is taken as {}; set it with --dim {}=N",
                                        quote(dim.name), dim.size, printable(dim.name)));
  }
  warn_of_idle_flags(options, *workload, log);
  return workload;
}

size_t log_warnings(const DecisionLog& log, size_t first) {
  for (const Warning& warning : std::span(log.warnings()).subspan(first)) log_warning(warning.detail);
  return log.warnings().size();
}

void log_decisions(const Options& options, const DecisionLog& log, const Program& program) {
  const auto logged = [&](std::string_view pass) {
    return std::ranges::count(options.logged_passes, pass) > 0;
  };
  for (const Decision& decision : log.decisions()) {
    if (!logged(decision.pass) && !logged("all")) continue;
    log_note(fmt::format("{}: {}: {} ({}): {}", decision.pass, printable(program.origins[decision.node].name),
                         decision.action, decision.reason, decision.detail));
  }
}

void plan_preview(const Options& options, Preview& preview) {
  choose_machine(options, preview);
  check_config(options, *preview.workload, preview.machine, preview.log);
  assume_named_devices(options, preview);
  LoweredStage lowered = preview.workload->lower_first();
  if (!lowered.stage.last) {
    preview.log.warn("planned-in-stages",
                     "some shapes depend on what a run computes, so this shows only the part before them");
  }
  preview.plan = within(preview.workload->model.file, [&] {
    return make_plan(std::move(lowered.program), lowered.stage.last, preview.machine, options.plan,
                     {.measured = preview.machine.measured}, preview.log);
  });
  if (const std::optional<std::string> objection =
          memory_objection(preview.plan, preview.machine, options.plan)) {
    preview.log.warn("memory-limit", "`run` would refuse this: " + *objection);
  }
  preview.traffic.add(preview.plan, [](RegionId) { return 1; });
  log_warnings(preview.log);
  log_decisions(options, preview.log, preview.plan.program);
}

Preview make_preview(const Options& options) {
  Preview preview{DecisionLog(options.command != partition_command || !options.logged_passes.empty())};
  preview.workload = load_workload(options, preview.log);
  plan_preview(options, preview);
  return preview;
}

}  // namespace graphrun::cli
