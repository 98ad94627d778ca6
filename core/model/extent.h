// How large a graph would be with its calls or its replicas written out. A few lines can ask for any number
// of copies, so they are counted before any is made.
#pragma once

#include <string_view>

#include "core/model/model.h"

namespace graphrun {

struct Extent {
  /// One input, output or attribute takes about this many bytes, apart from its text.
  static constexpr int64_t entry_bytes = 64;

  int64_t nodes = 0;
  int64_t bytes = 0;

  /// Refuses an overflow.
  void add(Extent more, int64_t times = 1);
  /// Refuses more than `most_nodes` or limits::graph_bytes, with a message like "SUBJECT over 1,024 nodes".
  void check(int64_t most_nodes, std::string_view subject) const;
};

// These count no subgraphs, and no tensors, which copies share. Each name grows by `prefix` bytes. A node's
// extent leaves out its attributes' values; a graph's counts only parameters, constants and outputs.
Extent extent_of(const AttributeValue& value);
Extent extent_of(const ModelNode& node, int64_t prefix);
Extent extent_of(const ModelGraph& graph, int64_t prefix);

}  // namespace graphrun
