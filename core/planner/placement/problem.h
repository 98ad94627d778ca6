// Describes what `--placement=auto` may choose, in a rough model of the program that is quick to evaluate.
#pragma once

#include <vector>

#include "core/cost/cost.h"
#include "core/passes/passes.h"

namespace graphrun {

using UnitId = Id<struct UnitTag>;

/// An assignment gives each unit a device.
using Assignment = IdVector<UnitId, DeviceId>;

/// A unit goes to one device as a whole. It is a user's node, an Execute, or a variable and its writers.
struct Unit {
  std::vector<OriginId> origins;
  IdVector<DeviceId, bool> allowed;
  IdVector<DeviceId, double> work_us;
  std::vector<UnitId> producers;
  std::vector<UnitId> consumers;
};

/// A piece is a primitive that is not constant. Regions are inlined, with their costs times their runs.
struct Piece {
  struct Input {
    int piece = 0;
    double bytes = 0;
    double times = 1;  ///< How often it would be sent in a step.
  };

  UnitId unit;
  DeviceId fixed;  ///< A piece with neither this nor a unit goes where it is cheapest.
  std::vector<Input> inputs;
  IdVector<DeviceId, double> time_us;  ///< The time with the threads that the piece may have.
  IdVector<DeviceId, double> work_us;  ///< The time on one thread.
  int64_t resident_bytes = 0;          ///< The size of its variable, or of constants that it uses first.
  int64_t working_bytes = 0;           ///< The size of its other operands.
};

struct PlacementProblem {
  IdVector<UnitId, Unit> units;
  std::vector<Piece> pieces;  ///< Each piece comes after its inputs.
  Assignment followed;        ///< The assignment that the default policy makes.
};

/// `placed` has been through place() with the default policy. A CPU's kernel may use `threads`.
PlacementProblem make_placement_problem(const Program& placed, const PassContext& context,
                                        const CostTable& costs, int threads);

}  // namespace graphrun
