// A graph whose nodes are merged pair by pair into clusters, and which knows when a merge would make a cycle.
// It keeps a topological order of the clusters, and repairs it after each merge, so a search never leaves the
// stretch between the two that are merged (Pearce and Kelly, "A dynamic topological sort algorithm for
// directed acyclic graphs", 2007).
#pragma once

#include <vector>

#include "core/base/id.h"

namespace graphrun {

class ClusterGraph {
 public:
  /// For merging, nodes must be numbered in a topological order. A cluster is identified by the id of one of
  /// its nodes.
  explicit ClusterGraph(size_t node_count);

  void add_edge(NodeId from, NodeId to);
  NodeId cluster_of(NodeId node);

  /// Merges two clusters that an edge joins, and gives the result the id `consumer`. If another path leads
  /// from the one to the other, merges nothing and returns a cluster on that path.
  NodeId merge(NodeId producer, NodeId consumer);

  /// Returns what merge() would, but merges nothing.
  NodeId path_between(NodeId producer, NodeId consumer);

  /// Returns the clusters in a topological order, as close to that of their last nodes as it can be.
  std::vector<NodeId> sorted();

 private:
  struct Cluster {
    NodeId parent;
    uint32_t rank = 0;  ///< This is the cluster's place in the topological order.
    uint32_t visited = 0;
    NodeId last;
    std::vector<NodeId> successors;
    std::vector<NodeId> predecessors;
  };

  /// Returns the clusters that `start` reaches and that are ordered between it and `goal`. If one of them
  /// leads on to `goal`, sets `blocker` to that cluster and returns none.
  std::vector<NodeId> reach(NodeId start, NodeId goal, std::vector<NodeId> Cluster::* edges, NodeId& blocker);
  void absorb(NodeId producer, NodeId consumer);

  IdVector<NodeId, Cluster> clusters_;
  uint32_t search_ = 0;
};

}  // namespace graphrun
