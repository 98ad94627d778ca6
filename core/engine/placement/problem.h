// What `--placement=auto` may choose, and a rough model of a program in which a choice is quick to judge.
#pragma once

#include <vector>

#include "core/cost/cost.h"
#include "core/passes/passes.h"

namespace graphrun {

using UnitId = Id<struct UnitTag>;

/// A device for each unit.
using Assignment = IdVector<UnitId, DeviceId>;

/// What goes to a device as one: a user's node, an Execute, or a variable and its writers.
struct Unit {
  std::vector<OriginId> origins;
  IdVector<DeviceId, bool> allowed;
  IdVector<DeviceId, double> work_us;
  std::vector<UnitId> producers;
  std::vector<UnitId> consumers;
};

/// A primitive that is not constant. Regions are laid out in line, with their costs times their runs.
struct Piece {
  struct Input {
    int piece = 0;
    double bytes = 0;
    double times = 1;  ///< How often it would be sent in a step.
  };

  UnitId unit;
  DeviceId fixed;  ///< With neither this nor a unit, it goes where it is cheapest.
  std::vector<Input> inputs;
  IdVector<DeviceId, double> time_us;  ///< With the threads that it may have.
  IdVector<DeviceId, double> work_us;  ///< On one.
  int64_t resident_bytes = 0;          ///< Of the constants that it is the first to use, or of its variable.
  int64_t working_bytes = 0;           ///< Of its other operands.
};

struct PlacementProblem {
  IdVector<UnitId, Unit> units;
  std::vector<Piece> pieces;  ///< Each after its inputs.
  Assignment followed;        ///< What the default policy does.
};

/// `placed` has been through place() with the default policy. A CPU's kernel may use `threads`.
PlacementProblem pose_placement(const Program& placed, const PassContext& context, const CostTable& costs,
                                int threads);

}  // namespace graphrun
