// The user's graph as it was written, in JSON or ONNX. Names are not yet resolved, operators not yet
// looked up, and nodes are in file order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/tensor/literal.h"
#include "core/tensor/tensor.h"

namespace graphrun {

struct ModelGraph;

using Strings = std::vector<std::string>;

/// Numbers and lists of numbers are Literals, and so is an empty list. One subgraph is a list of one.
/// A list of strings that holds any list, such as Replicate's `devices`, is a vector<Strings>.
using AttributeValue =
    std::variant<Literal, std::string, Strings, std::vector<Strings>, Tensor, std::vector<ModelGraph>>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

/// In a function's body: an attribute that takes the value of the call's attribute `source`.
struct AttributeReference {
  std::string name;
  std::string source;
};

/// An omitted optional input, a value's name, or a literal.
using ModelOperand = std::variant<std::monostate, std::string, Literal>;

struct ModelNode {
  std::string name;
  std::string op;  ///< Outside ONNX's default domain: "DOMAIN.OP".
  std::vector<ModelOperand> inputs;
  std::vector<Attribute> attributes;
  Strings outputs;     ///< Names for the results; an empty one is unused.
  Strings after;       ///< Nodes that must finish first.
  std::string device;  ///< The pin as written, or empty.
  std::optional<bool> expensive;
  int line = 0;   ///< Where it starts in a text file, or 0.
  int opset = 0;  ///< If it is not the model's, as for a node from a function with imports of its own.
  std::vector<AttributeReference> references;  ///< None are left once functions are inlined.

  const AttributeValue* attribute(std::string_view wanted) const {
    for (const Attribute& entry : attributes) {
      if (entry.name == wanted) return &entry.value;
    }
    return nullptr;
  }
};

struct ModelGraph {
  Strings parameters;      ///< A subgraph's inputs. The main graph's are Model::inputs.
  NamedTensors constants;  ///< ONNX's initializers: values that no node makes.
  std::vector<ModelNode> nodes;
  Strings outputs;
};

/// A size, or the name of a symbol. Readers give a nameless dimension a symbol of its own, "INPUT:AXIS".
using ModelDim = std::variant<int64_t, std::string>;

struct ModelInput {
  std::string name;
  DType dtype = DType::float32;
  std::optional<std::vector<ModelDim>> shape;  ///< Absent if the file leaves even the rank open.
  Tensor default_value;                        ///< May be absent.
};

struct ModelVariable {
  std::string name;
  Tensor value;
  std::string device;  ///< The pin as written, or empty.
};

inline constexpr int default_opset = 21;
inline constexpr int newest_opset = 29;  ///< The last whose operators are known.

struct Model {
  std::string file;  ///< As the user named it, made printable: messages start with it.
  std::string name;
  int opset = default_opset;
  /// Whether all dimensions that share a symbol must have one size. In ONNX, given data settles each.
  bool strict_symbols = true;
  std::vector<ModelInput> inputs;  ///< See optional_inputs.h for one that has a constant's name.
  std::vector<ModelVariable> variables;
  ModelGraph graph;
  std::vector<ModelInput> output_types;  ///< What the file says of its outputs. Only conversion uses it.
  /// If the file asks for a later opset than graphrun knows, in any domain: a sentence that says which.
  std::string newer_opset;

  int opset_of(const ModelNode& node) const { return node.opset != 0 ? node.opset : opset; }
};

/// Calls `visit` with each graph that an attribute of `node` holds.
template <typename AnyNode, typename Visit>
void for_each_subgraph(AnyNode& node, const Visit& visit) {
  for (auto& attribute : node.attributes) {
    auto* graphs = std::get_if<std::vector<ModelGraph>>(&attribute.value);
    if (graphs == nullptr) continue;
    for (auto& graph : *graphs) visit(graph);
  }
}

}  // namespace graphrun
