// The trace, in the JSON format that Perfetto and chrome://tracing open.
#pragma once

#include <filesystem>

#include "core/trace/recorder.h"

namespace graphrun {

/// One process for each device, and one thread for each worker or stream. Written whole or not at all.
void write_chrome_trace(const std::filesystem::path& path, const Recording& recording,
                        const DeviceSpecs& devices);

}  // namespace graphrun
