// An inspected plan runs slowly, one kernel at a time, so that the user's values can be looked at.
#pragma once

#include <functional>

#include "core/ir/graph.h"

namespace graphrun {

/// These elements lie in the host's memory, with any strides.
struct StridedTensor {
  DType dtype = DType::float32;
  Shape shape;
  Strides strides;
  const std::byte* first = nullptr;
};

/// A sighting shows one of the user's values just before a kernel reads it, or just after one has made it.
struct Sighting {
  const Graph& graph;
  const Node& kernel;
  ValueId value;  ///< It has a label.
  std::string name;
  bool is_result = false;
  std::function<StridedTensor()> read;  ///< What it gives is valid until the inspector returns.
};

/// Several threads may call an inspector at once. What it throws ends the step. A value that never leaves a
/// kernel is not seen, so only a plan with no rewriting across nodes shows them all.
using Inspector = std::function<void(const Sighting&)>;

}  // namespace graphrun
