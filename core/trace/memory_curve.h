// How much of each device's arena holds live values, from moment to moment.
#pragma once

#include <map>
#include <vector>

#include "core/trace/recorder.h"

namespace graphrun {

/// A point's bytes hold until the next point.
struct MemoryPoint {
  double time_us = 0;  ///< The time counts from the step's start.
  int64_t bytes = 0;
};

/// Returns each device's curve for one of `Recording::steps`. A value lives from the start of its producer to
/// the end of its last reader.
std::map<DeviceId, std::vector<MemoryPoint>> memory_curves(const Recording& recording, size_t step);

}  // namespace graphrun
