// Times the links between a machine's devices, and how long a thread takes to wake.
#pragma once

#include "core/planner/options.h"

namespace graphrun {

/// It opens the devices, and takes some tens of milliseconds. Of the links between two kinds of device, one
/// in each direction stands for all. One that cannot be timed is left out.
Hardware measure_hardware(const Machine& machine);

/// Gives every rank what rank 0 has measured, and the link between the first rank and the last.
void share_measurements(Ranks& ranks, Machine& machine);

}  // namespace graphrun
