#include "core/planner/machine_file.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/json/json.h"
#include "core/planner/tuning.h"

namespace graphrun {
namespace {

constexpr int64_t most_devices = 1024;

// The keys include those that `devices` writes only for people to read.
constexpr auto machine_keys = std::to_array<JsonKey>({{"graphrun_machine"},
                                                      {"devices"},
                                                      {"links"},
                                                      {"hosts"},
                                                      {"network"},
                                                      {"threads"},
                                                      {"memory_bytes"},
                                                      {"peaks"},
                                                      {"handoff_us"},
                                                      {"wake_us"},
                                                      {"threads_reason"},
                                                      {"memory_reason"},
                                                      {"numa_nodes"},
                                                      {"gpu_libraries"},
                                                      {"no_gpu_reason"}});
constexpr auto device_keys = std::to_array<JsonKey>({{"name"},
                                                     {"model"},
                                                     {"simulated"},
                                                     {"memory_bytes"},
                                                     {"rates"},
                                                     {"peak_gflops_per_s"},
                                                     {"all_reduce"},
                                                     {"capability"},
                                                     {"instruction_set"},
                                                     {"processors"},
                                                     {"numa_nodes"}});
constexpr auto rate_keys =
    std::to_array<JsonKey>({{"product_gflops_per_s"}, {"simple_gops_per_s"}, {"gb_per_s"}, {"launch_us"}});
constexpr auto link_keys = std::to_array<JsonKey>({{"latency_us"}, {"gb_per_s"}, {"from"}, {"to"}});
constexpr auto peak_keys =
    std::to_array<JsonKey>({{"gflops_per_s"}, {"gb_per_s"}, {"core_gflops_per_s"}, {"core_gb_per_s"}});

/// The bounds keep every time that is worked out from the file finite.
double as_microseconds(const Json& json) { return as_number_in(json, 0, 1e12, "a time from 0 to 1e12"); }

/// The file gives billions for each second; the result is a count for each microsecond.
double as_rate(const Json& json) { return 1e3 * as_number_in(json, 1e-9, 1e12, "a rate from 1e-9 to 1e12"); }

auto count_up_to(int64_t most) {
  return [most](const Json& json) { return as_integer_in(json, 1, most); };
}

DeviceName as_device_name(const Json& json) { return parse_device_name(as_name(json)); }

template <typename T, typename Read>
void read_into(T& target, const Json& object, std::string_view key, const Read& read) {
  if (const auto value = optional_field(object, key, read)) target = static_cast<T>(*value);
}

Link read_link(const Json& json, std::span<const JsonKey> keys) {
  check_keys(json, keys);
  return {required_field(json, "latency_us", as_microseconds), required_field(json, "gb_per_s", as_rate)};
}

DeviceSpec read_device(const Json& json, const DescribeDevice& describe, bool deterministic) {
  check_keys(json, device_keys);
  const DeviceName name = required_field(json, "name", as_device_name);
  const bool simulated = name.kind == DeviceKind::gpu && field_or_empty(json, "simulated", as_bool);
  DeviceSpec spec = describe(name, simulated);
  if (name.kind == DeviceKind::gpu) {
    if (!simulated) spec.model = "GPU";
    if (optional_field(json, "all_reduce", as_bool).value_or(false) && !deterministic)
      spec.collective_types = float_types;
    // Only a number that was given is a limit, and the driver never gives 0.
    read_into(spec.peak_flops_per_us, json, "peak_gflops_per_s",
              [](const Json& peak) { return 1e3 * as_number_in(peak, 0, 1e12, "a rate from 0 to 1e12"); });
  }
  spec.name = name;
  spec.absent = true;
  read_into(spec.model, json, "model", [](const Json& model) { return printable(as_string(model)); });
  read_into(spec.capability, json, "capability", as_string);
  read_into(spec.memory_bytes, json, "memory_bytes", count_up_to(INT64_MAX));
  if (spec.peak_flops_per_us > 0)
    spec.rates.simple_ops_per_us = spec.rates.matmul_flops_per_us = spec.peak_flops_per_us / 2;
  read_into(spec.rates, json, "rates", [&](const Json& given) {
    Rates rates = spec.rates;
    check_keys(given, rate_keys);
    read_into(rates.matmul_flops_per_us, given, "product_gflops_per_s", as_rate);
    read_into(rates.simple_ops_per_us, given, "simple_gops_per_s", as_rate);
    read_into(rates.bytes_per_us, given, "gb_per_s", as_rate);
    read_into(rates.launch_us, given, "launch_us", as_microseconds);
    return rates;
  });
  return spec;
}

void read_devices(Machine& machine, const Json& json, const DescribeDevice& describe, bool deterministic) {
  DeviceSpecs& devices = machine.devices;
  if (json.find("devices") == nullptr)
    refuse("\"devices\" is missing; `graphrun devices --json` writes a machine file");
  for_each_in(json, "devices", [&](const Json& item) {
    const DeviceSpec spec = read_device(item, describe, deterministic);
    if (find_device(devices, spec.name)) refuse("{} is listed twice", to_string(spec.name));
    if (std::ssize(devices) == most_devices || spec.name.task >= most_devices ||
        spec.name.index >= most_devices)
      refuse("a machine has at most {} devices", most_devices);
    devices.push_back(spec);
  });
  if (!find_device(devices, {})) refuse("\"devices\" has no cpu:0, which every machine needs");
  const size_t listed = devices.size();
  const int64_t hosts =
      optional_field(json, "hosts", count_up_to(most_devices / std::ssize(devices))).value_or(1);
  for (int task = 1; task < hosts; ++task) {
    for (size_t k = 0; k < listed; ++k) {
      DeviceSpec spec = devices[DeviceId(k)];
      if (std::exchange(spec.name.task, task) == 0 && !find_device(devices, spec.name))
        devices.push_back(spec);
    }
  }
  std::ranges::sort(devices, {}, [](const DeviceSpec& spec) { return std::pair(spec.name.task, spec.name); });
  for (DeviceSpec& spec : devices) {
    if (spec.name.task != 0 && spec.memory_bytes == 0) spec.memory_bytes = machine.memory_bytes;
  }
}

void read_hardware(Machine& machine, const Json& json) {
  Hardware& hardware = machine.hardware;
  read_into(hardware.handoff_us, json, "handoff_us", as_microseconds);
  read_into(hardware.wake_us, json, "wake_us", as_microseconds);
  read_into(hardware.network, json, "network",
            [](const Json& link) { return read_link(link, std::span(link_keys).first(2)); });
  read_into(hardware.memory_bytes_per_us, json, "peaks", [](const Json& peaks) {
    check_keys(peaks, peak_keys);
    return optional_field(peaks, "gb_per_s", as_rate).value_or(0);
  });
  const auto listed = [&](const Json& item) {
    const DeviceName name = as_device_name(item);
    if (!find_device(machine.devices, name)) refuse("{} is not among the devices", to_string(name));
    return name;
  };
  for_each_in(json, "links", [&](const Json& item) {
    const Link link = read_link(item, link_keys);
    const DeviceName from = required_field(item, "from", listed);
    const DeviceName to = required_field(item, "to", listed);
    hardware.links[{from, to}] = link;
    hardware.links.try_emplace({to, from}, link);
  });
}

}  // namespace

Machine as_machine(const Json& json, const DescribeDevice& describe, bool deterministic) {
  as_object(json);
  const int64_t version = optional_field(json, "graphrun_machine", count_up_to(INT64_MAX)).value_or(1);
  if (version > machine_file_version)
    refuse("it is a machine file of version {}, and this graphrun reads up to {}", version,
           machine_file_version);
  if (json.find("nodes") != nullptr)
    refuse("this is a graph, not a machine; `graphrun devices --json` writes one");
  check_keys(json, machine_keys);
  Machine machine;
  machine.cores = static_cast<int>(required_field(json, "threads", count_up_to(most_threads)));
  read_into(machine.memory_bytes, json, "memory_bytes", count_up_to(INT64_MAX));
  read_devices(machine, json, describe, deterministic);
  read_hardware(machine, json);
  return machine;
}

Machine read_machine_file(const std::string& path, const DescribeDevice& describe, bool deterministic) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  Machine machine =
      in_file(path, [&] { return as_machine(parse_json_file(file->text()), describe, deterministic); });
  machine.memory_reason = "the memory in " + printable(path);
  return machine;
}

}  // namespace graphrun
