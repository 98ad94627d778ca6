// Finds the devices that a command plans for: present ones, those of a file, and those that are only named.
#pragma once

#include "cli/options.h"
#include "core/workload/workload.h"
#include "devices/cpu/host/topology.h"
#include "devices/cuda/gpus.h"

namespace graphrun::cli {

/// Returns the real GPUs, or none if simulated ones take their place.
cuda::Gpus find_gpus(const MachineFlags& options, bool deterministic = false);

Machine make_machine(const MachineFlags& options, const cpu::Topology& topology, const cuda::Gpus& gpus);

/// Returns the machine for a run. Refuses a device that the command line names and the machine lacks. If the
/// costs are to be measured, it runs the graph first, until `deadline` at the latest.
Machine machine_for(const GraphFlags& options, Workload& workload, DecisionLog& log,
                    std::optional<Clock::time_point> deadline = std::nullopt);

/// Returns the machine for a plan that is shown but not run. It has every named device, present or not.
Machine assumed_machine(const PreviewFlags& options, Workload& workload, DecisionLog& log);

}  // namespace graphrun::cli
