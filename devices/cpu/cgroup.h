// The limits that Linux's control groups put on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace graphrun::cpu {

/// The tightest, on the process's group or any above it, in version 1 or 2.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory_bytes;
};

/// `root` is where proc/ and sys/ are. What cannot be read sets no limit.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root);

}  // namespace graphrun::cpu
