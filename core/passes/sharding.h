// Which variables of a training loop can be kept sharded, and which nodes then work on shards.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

/// A mirrored variable is identified by the id of its first copy.
struct Sharding {
  struct Verdict {
    bool sharded = false;
    std::string_view reason;
    std::string_view detail;
    OriginId culprit;  ///< If it is set, its name ends the detail.
  };

  std::map<VariableId, Verdict> variables;
  /// For each node that works on a shard, this lists the same node in every replica, in their order.
  IdVector<NodeId, std::vector<NodeId>> peers;

  bool is_sharded(VariableId first_copy) const {
    const auto found = variables.find(first_copy);
    return found != variables.end() && found->second.sharded;
  }
};

/// `unequal` is from find_unequal_variables().
Sharding choose_sharding(const Program& program, const Graph& body, OriginId replicate, int replicas,
                         const std::set<VariableId>& unequal);

}  // namespace graphrun
