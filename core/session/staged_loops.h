// The host runs the loops whose shapes change from trip to trip, or that hold containers, with a plan for
// each set of shapes.
#pragma once

#include "core/base/parallel.h"
#include "core/session/host_values.h"

namespace graphrun {

/// A loop asks these of whoever plans and runs its regions. The values hold the regions' arguments.
struct RegionRunner {
  /// Leaves the region's results among the values.
  FunctionRef<void(const Region&, HostValues&)> run;

  /// Returns the type that a result would have, by planning alone. Refuses if that cannot tell it.
  FunctionRef<Type(const Region&, Use result, const HostValues&)> planned_type;
};

/// Runs a While, a Loop, a Scan or a SequenceMap to its end, and returns its results.
Data run_staged_loop(const Outline& outline, OriginId loop, Data inputs, const HostValues& outer,
                     const RegionRunner& runner);

}  // namespace graphrun
