// Builds a new graph from an old one, node by node, keeping track of what became of each value.
#pragma once

#include <vector>

#include "core/ir/graph.h"

namespace graphrun {

class Rewriter {
 public:
  /// `from` must stay as it is until finish().
  explicit Rewriter(const Graph& from);

  Graph& graph() { return to_; }

  /// Returns what an old value has become, or a null id if its node was dropped or is still to come.
  ValueId operator[](ValueId old) const { return values_[old]; }
  NodeId operator[](NodeId old) const { return nodes_[old]; }

  /// Returns a copy of an old node whose inputs and control edges refer to the new graph.
  Node translate(NodeId old) const;

  /// Appends `node` in the place of `old`.
  NodeId replace(NodeId old, Node node);
  NodeId copy(NodeId old) { return replace(old, translate(old)); }

  /// From now on `old` stands for something that is already in the new graph.
  void redirect(NodeId old, NodeId node) { nodes_[old] = node; }
  void redirect(ValueId old, ValueId value);

  /// Appends a node of one result that has the origin and the device of `like`.
  ValueId emit(Primitive primitive, std::vector<ValueId> inputs, const Node& like);

  Graph finish();

 private:
  const Graph& from_;
  Graph to_;
  IdVector<ValueId, ValueId> values_;
  IdVector<NodeId, NodeId> nodes_;
};

/// Returns a cluster that copies its input, whatever the strides of the input and the result.
Fused copy_primitive(const Type& type);

/// Drops the nodes that no result, target or effect needs.
void remove_dead_nodes(Graph& graph);

}  // namespace graphrun
