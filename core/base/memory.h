// Allocates host memory for tensors and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace graphrun {

/// Every buffer starts on a cache line, which is also the widest vector.
inline constexpr int64_t buffer_alignment = 64;

using Memory = std::shared_ptr<std::byte>;

/// Returns aligned, uninitialised memory, and never null. Throws an Error if the system has no room.
Memory allocate_host(int64_t bytes);

}  // namespace graphrun
