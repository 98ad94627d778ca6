// What a plan adds up to: memory and work.
#pragma once

#include <string>
#include <vector>

#include "core/plan/plan.h"

namespace graphrun {

/// Something that takes memory.
struct Holding {
  std::string name;
  std::string_view kind;  ///< "value", "input", "constant", "variable", "shard" or "loop value".
  DeviceId device;
  int64_t bytes = 0;
  int replica = -1;
};

/// The inputs, the constants and the variables, once for each device that has them, and the values that
/// are alive at the peak of each arena. Largest first.
std::vector<Holding> holdings(const Plan& plan);

struct MemoryTotals {
  DeviceBytes arena;    ///< Intermediate values, outputs and loop values.
  DeviceBytes weights;  ///< Constants and variables.
  DeviceBytes inputs;
};

MemoryTotals memory_totals(const Plan& plan);

/// The variables that some node reads or writes.
IdVector<VariableId, bool> used_variables(const Program& program);

/// The devices that run a node or hold a value, in order.
std::vector<DeviceId> used_devices(const Plan& plan);

/// The floating-point operations of one run of a segment, without the regions inside it.
double flops_of(const Plan& plan, RegionId region);

/// The most streams that any device uses.
int streams_used(const Plan& plan);

}  // namespace graphrun
