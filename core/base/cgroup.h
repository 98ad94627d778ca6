// The limits that Linux's control groups put on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace graphrun {

/// The tightest, on the process's group or any above it, in version 1 or 2.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory_bytes;
};

/// `root` is where proc/ and sys/ are. What cannot be read sets no limit.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root);

/// The machine's memory, whatever the limits are.
int64_t physical_memory();

/// Half of the machine's memory, or of the cgroup's limit if that is lower. One file may ask for this much.
int64_t half_of_memory();

}  // namespace graphrun
