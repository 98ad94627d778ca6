// Programs as stable text, one node to a line, for dumps and tests.
#pragma once

#include <span>
#include <string>

#include "core/ir/graph.h"

namespace graphrun {

/// Formats a primitive with its main parameters: "Reduce sum 1..2". A symbolic size is marked: "8?". Unequal
/// primitives may have the same text, so compare them with ==.
std::string to_string(const Primitive& primitive);

/// Values are named after the user's nodes, not numbered, so that a change to one part of a graph leaves
/// the lines of the rest alone. `device_names` is indexed by DeviceId.
std::string to_string(const Program& program, std::span<const std::string> device_names = {});

}  // namespace graphrun
