// The trace, in the JSON format that Perfetto and chrome://tracing open.
#pragma once

#include <filesystem>

#include "core/trace/recorder.h"

namespace graphrun {

/// Writes one process for each device and one thread for each worker or stream. The write is atomic.
void write_chrome_trace(const std::filesystem::path& path, const Recording& recording,
                        const DeviceSpecs& devices);

}  // namespace graphrun
