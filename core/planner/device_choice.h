// Decides which devices a plan may use, and what becomes of a device that is named but absent.
#pragma once

#include "core/planner/machine_file.h"
#include "core/workload/workload.h"

namespace graphrun {

/// Says whether the search for the best placement has anything to decide.
bool searches(const PlacementOptions& placement);

/// Warns of each placement flag that another one leaves without effect.
void warn_of_idle_flags(const PlacementOptions& placement, const Workload& workload, DecisionLog& log);

/// Returns the GPUs that the rank `rank` may use: those that are named, or all if the placer may choose.
/// Starting the driver takes a while, so `find_gpus` is called only if some GPU is wanted.
std::vector<DeviceSpec> choose_gpus(const PlacementOptions& placement, const Workload& workload, int rank,
                                    const std::function<std::vector<DeviceSpec>()>& find_gpus);

/// Refuses a device that a flag names and the machine lacks. If the GPUs are `broken`, strict placement also
/// refuses one that the graph names. `gpu_absence` says why there is no GPU.
void require_named_devices(const Machine& machine, const PlacementOptions& placement,
                           const Workload& workload, const std::string& gpu_absence, bool broken);

/// Adds each device that is named and absent, with a warning that says what `run` would do. `file` is the
/// machine file, if the machine came from one.
void assume_named_devices(Machine& machine, std::string_view file, const DescribeDevice& describe,
                          const PlacementOptions& placement, const Workload& workload, DecisionLog& log);

}  // namespace graphrun
