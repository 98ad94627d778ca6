// Reads the description of a machine that `devices --json` writes, or that someone has made up.
#pragma once

#include "core/planner/options.h"

namespace graphrun {

struct Json;

inline constexpr int machine_file_version = 1;

/// Describes a typical device of that name, for a machine that is not at hand. Only a GPU can be simulated.
using DescribeDevice = std::function<DeviceSpec(DeviceName name, bool simulated)>;

/// The machine's devices cannot be opened. A `deterministic` plan leaves the GPUs' own all-reduce unused.
Machine as_machine(const Json& json, const DescribeDevice& describe, bool deterministic);

/// An error gives the file and the line.
Machine read_machine_file(const std::string& path, const DescribeDevice& describe, bool deterministic);

}  // namespace graphrun
