// A graph of primitives, and the tables that all of a model's graphs share.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/device_name.h"
#include "core/base/id.h"
#include "core/ir/primitive.h"

namespace graphrun {

/// A user's node, input or variable. Errors, traces and explanations speak of these.
struct Origin {
  std::string name;
  std::string op;
  std::optional<DeviceName> pin;
  std::optional<bool> expensive;
  std::vector<std::string> result_names;  ///< Those that the user gave; some may be empty.
  bool is_node = false;                   ///< Not an input, a constant or a variable.
  int replica = -1;
  OriginId replicate;    ///< The Replicate that it is in.
  OriginId execute;      ///< The Execute that it is in.
  bool follows = false;  ///< It only cuts a value up, so it goes where that value is.
};

/// `node "h" (MatMul)`
std::string describe(const Origin& origin);

/// Where a value's elements lie, once layouts are chosen.
struct Layout {
  ValueId base;  ///< The value that owns the bytes: itself, unless it is a view.
  int64_t offset = 0;
  Strides strides;
  /// For a base that is not in the arena but in a variable: which, and from which element on.
  VariableId variable;
  int64_t variable_offset = 0;
};

/// Which result of which of the user's nodes a value is, if it is one.
struct Label {
  OriginId origin;
  int result = 0;
};

struct Value {
  Type type;
  NodeId producer;
  Label label;
  Layout layout;
};

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<NodeId> after;     ///< Control edges.
  OriginId origin;               ///< The user's node that it is named after.
  std::vector<OriginId> covers;  ///< If it does the work of several: all of them, in order.
  DeviceId device;

  template <typename... Kinds>
  bool is() const {
    return is_any_of<Kinds...>(primitive);
  }

  /// The primitive, or null if it is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&primitive);
  }

  /// The user's nodes whose work it does.
  std::span<const OriginId> origins() const { return covers.empty() ? std::span(&origin, 1) : covers; }
};

struct Graph {
  IdVector<NodeId, Node> nodes;  ///< Each comes after all that it depends on.
  IdVector<ValueId, Value> values;
  std::vector<ValueId> results;
  std::vector<NodeId>
      targets;  ///< Nodes that run even if nothing uses them, as writes, loops and branches do.

  const Type& type(ValueId value) const { return values[value].type; }
  const Node& producer(ValueId value) const { return nodes[values[value].producer]; }

  /// Appends `node`, and makes its outputs. Refuses inputs that its primitive does not take.
  NodeId add(Node node);
};

struct Variable {
  OriginId origin;
  /// Absent for a temporary, which means nothing outside the step that writes it.
  Tensor initial;
  bool internal = false;  ///< The runtime's own state, such as a random node's count of draws.
  bool shard = false;     ///< One replica's part of a user's variable, while a loop runs.
  int64_t bytes = 0;      ///< For a temporary.
  DeviceId device;

  int64_t byte_size() const { return initial ? initial.byte_size() : bytes; }
};

/// Transfers that happen as one, each from a device to itself. Each has the `bytes` of the whole value.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,      ///< Every Recv gets the combination of all that the Sends offer.
    reduce_scatter,  ///< Each Recv gets its own part of that combination.
    all_gather,      ///< Every Recv gets all that the Sends offer, end to end.
  };

  TransferId first;  ///< The others follow it.
  int members = 0;
  Combiner combiner = Combiner::sum;
  Kind kind = Kind::all_reduce;
  bool across_ranks = false;  ///< Its members are the CPUs of different processes, not the GPUs of one.
};

/// One value, or one control edge, on its way between two devices.
struct Transfer {
  std::string tensor;  ///< The value's name.
  DeviceId from;
  DeviceId to;
  int64_t bytes = 0;
  OriginId producer;
  std::vector<OriginId> consumers;
  std::string_view reason;  ///< "input", "output", "edge", "control", or a collective's kind.
  std::optional<Collective> collective;
};

/// All that the passes work on.
struct Program {
  Graph graph;
  IdVector<RegionId, Graph> regions;
  IdVector<OriginId, Origin> origins;
  IdVector<VariableId, Variable> variables;
  IdVector<TransferId, Transfer> transfers;
};

/// Calls `visit` with each region, and then with the main graph.
template <typename AnyProgram, typename Visit>
void for_each_graph(AnyProgram& program, const Visit& visit) {
  for (auto& region : program.regions) visit(region);
  visit(program.graph);
}

/// The variable that a Read or a Write accesses; nothing for any other node.
VariableId accessed_by(const Node& node);

/// The regions of an If or a Loop; none for any other node.
std::vector<RegionId> regions_of(const Node& node);

/// The user's name for a value, or for the node that it is a part of.
std::string name_of(const Program& program, const Graph& graph, ValueId value);

/// For each value, the nodes that take it, in order and once each.
IdVector<ValueId, std::vector<NodeId>> users_of(const Graph& graph);

/// The same, and for each result of the graph one more entry, which refers to no node.
IdVector<ValueId, std::vector<NodeId>> uses_of(const Graph& graph);

/// Calls `visit` with each node that `node` depends on, perhaps more than once.
template <typename Visit>
void for_each_predecessor(const Graph& graph, const Node& node, const Visit& visit) {
  for (const ValueId input : node.inputs) visit(graph.values[input].producer);
  for (const NodeId before : node.after) visit(before);
}

/// The value that `value` is a view of, through any number of views; or `value` itself.
ValueId view_source(const Graph& graph, ValueId value);

/// The Constant that `value` is, or is a view of; or null.
const Constant* constant_behind(const Graph& graph, ValueId value);

}  // namespace graphrun
