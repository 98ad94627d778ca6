// How much of each device's arena holds live values, from moment to moment.
#pragma once

#include <map>
#include <vector>

#include "core/trace/recorder.h"

namespace graphrun {

/// It holds until the next.
struct MemoryPoint {
  double time_us = 0;  ///< From the step's start.
  int64_t bytes = 0;
};

/// For one of `Recording::steps`. A value lives from the start of what makes it to the end of its last
/// reader.
std::map<DeviceId, std::vector<MemoryPoint>> memory_curves(const Recording& recording, size_t step);

}  // namespace graphrun
