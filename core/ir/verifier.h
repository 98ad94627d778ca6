// Checks that a pass left the program valid.
#pragma once

#include "core/ir/graph.h"

namespace graphrun {

/// Asserts that nodes follow what they depend on, that types follow the shape rules and that variables
/// are accessed within their bounds; and, once `partitioned`, that only transfers cross devices.
void verify(const Program& program, bool partitioned);

}  // namespace graphrun
