// Whether a kernel will know a value's elements when it is compiled.
#pragma once

#include <optional>

#include "core/ir/graph.h"

namespace graphrun {

/// Returns where the elements of `value` lie in the constant behind it, or nothing unless stays_constant().
std::optional<Layout> layout_in_constant(const Graph& graph, ValueId value);

/// Whether `value` is a constant, or a view of one, that the later passes will neither send nor copy.
inline bool stays_constant(const Graph& graph, ValueId value) {
  return layout_in_constant(graph, value).has_value();
}

}  // namespace graphrun
