#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/setup.h"
#include "core/base/text.h"

namespace graphrun::cli {

int devices_command(const Options& options) {
  const cpu::Topology topology = cpu::discover_topology();
  const Machine machine = make_machine(options, topology);
  const std::string_view no_gpu = "graphrun has no back end for real GPUs; --sim-gpus=N simulates them";
  Json json = {{"devices", Json::array()}};
  Table table("lll");
  for (const DeviceSpec& device : machine.devices) {
    Json entry = {{"name", to_string(device.name)}, {"model", device.model}, {"simulated", device.simulated}};
    std::string details = "runs the CPU's kernels on streams of its own";
    if (!device.simulated) {
      const std::vector<int> processors =
          cpu::processors_of(topology, device.name.index, options.cpu_devices);
      entry.update({{"instruction_set", topology.instruction_set}, {"processors", processors}});
      details =
          fmt::format("{}, {}", topology.instruction_set, count_of(std::ssize(processors), "processor"));
    }
    json["devices"].push_back(std::move(entry));
    table.add({to_string(device.name), device.model, details});
  }
  if (options.json) {
    json.update({{"threads", topology.usable_cores},
                 {"threads_reason", topology.usable_cores_reason},
                 {"numa_nodes", topology.numa_nodes},
                 {"memory_bytes", topology.memory_bytes},
                 {"memory_reason", topology.memory_reason},
                 {"no_gpu_reason", no_gpu}});
    print_json(json);
    return status::success;
  }
  table.print("");
  print_line("\nthreads  {} by default: {}", topology.usable_cores, topology.usable_cores_reason);
  print_line("memory   {} ({}), in {}", format_bytes(topology.memory_bytes), topology.memory_reason,
             count_of(topology.numa_nodes, "NUMA node"));
  print_line("GPUs     {}", no_gpu);
  return status::success;
}

}  // namespace graphrun::cli
