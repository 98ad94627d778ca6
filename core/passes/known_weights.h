// Whether a kernel will know a value's elements when it is compiled.
#pragma once

#include "core/ir/graph.h"

namespace graphrun {

/// Whether `value` is a constant, or a view of one, that the later passes will neither send nor copy.
bool stays_constant(const Graph& graph, ValueId value);

}  // namespace graphrun
