// ONNX models. Each message is parsed without its nodes, subgraphs and tensors, so weights stay in the file.
#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/formats/model_readers.h"
#include "core/formats/onnx_tensor.h"
#include "core/formats/wire.h"

namespace graphrun {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;

constexpr int max_subgraph_depth = 64;

struct Scope {
  std::string prefix;  ///< "loop/", in messages.
  int depth = 0;
};

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int opset_of(const onnx::ModelProto& proto) {
  for (const onnx::OperatorSetIdProto& opset : proto.opset_import()) {
    if (is_default_domain(opset.domain())) return checked_opset(opset.version());
  }
  if (!proto.opset_import().empty()) return default_opset;  // It uses only other domains.
  // Opsets came with version 3 of the format. They are stored after the graph, so a cut file lacks them.
  if (proto.ir_version() >= 3) refuse("it does not say which opset it uses; it may be cut short");
  return 1;
}

std::string_view kind_of(const onnx::TypeProto& type) {
  if (type.has_sequence_type()) return "a sequence";
  if (type.has_map_type()) return "a map";
  if (type.has_optional_type()) return "an optional";
  return type.has_sparse_tensor_type() ? "a sparse tensor" : "of no known type";
}

ModelInput read_input(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) refuse("it is {}; only tensors can be inputs", kind_of(proto.type()));
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  ModelInput input{proto.name(), dtype_from_onnx(type.elem_type())};
  if (!type.has_shape()) return input;
  std::vector<ModelDim>& dims = input.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    const std::string text = dim.has_dim_value() ? fmt::to_string(dim.dim_value()) : dim.dim_param();
    dims.push_back(input_dim(text, input.name, dims.size()));
  }
  return input;
}

template <typename Numbers>
Literal list_literal(const Numbers& numbers) {
  return {{numbers.size()}, {numbers.begin(), numbers.end()}};
}

/// The oldest files leave the type out.
AttributeProto::AttributeType type_of(const AttributeProto& proto, const HeldFields& held) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (held.single(AttributeProto::kTFieldNumber)) return AttributeProto::TENSOR;
  if (held.single(AttributeProto::kGFieldNumber)) return AttributeProto::GRAPH;
  if (!proto.floats().empty()) return AttributeProto::FLOATS;
  return proto.strings().empty() ? AttributeProto::INTS : AttributeProto::STRINGS;
}

/// Gives a Constant's `value_int`, `sparse_value` and so on the one form `value`.
void normalise_constant(Attribute& attribute) {
  if (attribute.name.starts_with("value_string")) refuse("the type string is not supported");
  const bool floats = attribute.name.starts_with("value_float");
  if (!floats && !attribute.name.starts_with("value_int") && attribute.name != "sparse_value") return;
  if (const auto* literal = std::get_if<Literal>(&attribute.value)) {
    attribute.value = to_tensor(*literal, floats ? DType::float32 : DType::int64);
  }
  attribute.name = "value";
}

/// A node without its attributes, which are read once it has a name.
struct NodeOutline {
  ModelNode node;
  std::vector<FileBytes> attributes;
};

NodeOutline read_outline(const FileBytes& bytes) {
  NodeProto proto;
  const HeldFields held(proto, bytes, {NodeProto::kAttributeFieldNumber});
  ModelNode node{.name = proto.name(), .op = proto.op_type()};
  if (!is_default_domain(proto.domain())) node.op = proto.domain() + '.' + node.op;
  node.outputs.assign(proto.output().begin(), proto.output().end());
  node.inputs.reserve(proto.input().size());
  for (const std::string& name : proto.input()) node.inputs.push_back(name.empty() ? ModelOperand() : name);
  return {std::move(node), held.all(NodeProto::kAttributeFieldNumber)};
}

/// The first node with a name keeps it. The others are named OP_INDEX, or NAME_INDEX.
void name_nodes(std::vector<NodeOutline>& outlines) {
  std::unordered_set<std::string_view> taken(outlines.size());
  std::vector<size_t> nameless;
  for (size_t index = 0; index < outlines.size(); ++index) {
    const std::string& name = outlines[index].node.name;
    if (name.empty() || !taken.insert(name).second) nameless.push_back(index);
  }
  for (const size_t index : nameless) {
    ModelNode& node = outlines[index].node;
    node.name = fmt::format("{}_{}", node.name.empty() ? node.op : node.name, index);
    while (taken.contains(node.name)) node.name += '_';
    taken.insert(node.name);
  }
}

class OnnxReader {
 public:
  OnnxReader(WeightFiles& weights, Problems& problems) : weights_(weights), problems_(problems) {}

  Model read(const FileBytes& bytes) {
    onnx::ModelProto proto;
    const HeldFields held(proto, bytes,
                          {onnx::ModelProto::kGraphFieldNumber, onnx::ModelProto::kTrainingInfoFieldNumber});
    const std::optional<FileBytes> graph_bytes = held.single(onnx::ModelProto::kGraphFieldNumber);
    if (!graph_bytes) refuse("it is not an ONNX model: it holds no graph");
    Model model{.opset = opset_of(proto)};
    GraphProto outline;
    model.graph = graph(*graph_bytes, {}, outline);
    model.name = outline.name();
    for (const onnx::ValueInfoProto& input : outline.input()) {
      if (attempt(problems_, {"input", input.name()}, [&] { model.inputs.push_back(read_input(input)); }))
        continue;
      model.graph.nodes.push_back(faulty_node(input.name(), {input.name()}));
    }
    return model;
  }

 private:
  /// Leaves in `outline` the graph's name and its true inputs: those that no initializer gives a value.
  ModelGraph graph(const FileBytes& bytes, const Scope& scope, GraphProto& outline) {
    const HeldFields held(outline, bytes,
                          {GraphProto::kNodeFieldNumber, GraphProto::kInitializerFieldNumber,
                           GraphProto::kSparseInitializerFieldNumber, GraphProto::kValueInfoFieldNumber});
    ModelGraph result;
    const std::unordered_set<std::string> initialised = read_initializers(held, scope, result);
    auto& inputs = *outline.mutable_input();
    const auto is_constant = [&](const onnx::ValueInfoProto& input) {
      return initialised.contains(input.name());
    };
    inputs.erase(std::remove_if(inputs.begin(), inputs.end(), is_constant), inputs.end());

    std::vector<NodeOutline> nodes;
    for (const FileBytes& node_bytes : held.all(GraphProto::kNodeFieldNumber))
      nodes.push_back(read_outline(node_bytes));
    name_nodes(nodes);
    result.nodes.reserve(nodes.size());
    for (NodeOutline& entry : nodes) result.nodes.push_back(complete(entry, scope));
    for (const onnx::ValueInfoProto& output : outline.output()) result.outputs.push_back(output.name());
    return result;
  }

  /// Returns their names, those of the faulty ones too.
  std::unordered_set<std::string> read_initializers(const HeldFields& held, const Scope& scope,
                                                    ModelGraph& graph) {
    std::unordered_set<std::string> names;
    const auto add = [&](const std::string& name, const FileBytes& bytes, auto read) {
      names.insert(name);
      const auto store = [&] { graph.constants.push_back({name, read(bytes, weights_)}); };
      if (!attempt(problems_, {"initializer", scope.prefix + name}, store))
        graph.nodes.push_back(faulty_node(name, {name}));
    };
    for (const FileBytes& bytes : held.all(GraphProto::kInitializerFieldNumber)) {
      add(onnx_tensor_name(bytes), bytes, read_onnx_tensor);
    }
    for (const FileBytes& bytes : held.all(GraphProto::kSparseInitializerFieldNumber)) {
      add(onnx_sparse_tensor_name(bytes), bytes, read_onnx_sparse_tensor);
    }
    return names;
  }

  ModelNode complete(NodeOutline& outline, const Scope& scope) {
    ModelNode& node = outline.node;
    const std::string name = scope.prefix + node.name;
    const bool sound = attempt(problems_, {"node", name}, [&] {
      if (node.op.empty()) refuse("it names no operator");
      for (const FileBytes& bytes : outline.attributes) {
        node.attributes.push_back(attribute(bytes, {name + '/', scope.depth + 1}));
        if (node.op == "Constant") normalise_constant(node.attributes.back());
      }
    });
    return sound ? std::move(node) : faulty_node(node.name, node.outputs);
  }

  Attribute attribute(const FileBytes& bytes, const Scope& inner) {
    AttributeProto proto;
    const HeldFields held(proto, bytes,
                          {AttributeProto::kTFieldNumber, AttributeProto::kSparseTensorFieldNumber,
                           AttributeProto::kGFieldNumber, AttributeProto::kGraphsFieldNumber});
    return {proto.name(), inside({"attribute", proto.name()}, [&] { return value(proto, held, inner); })};
  }

  AttributeValue value(const AttributeProto& proto, const HeldFields& held, const Scope& inner) {
    const auto field = [&](int number) {
      const std::optional<FileBytes> bytes = held.single(number);
      if (!bytes) refuse("it has no value");
      return *bytes;
    };
    switch (type_of(proto, held)) {
      case AttributeProto::FLOAT: return Literal{{}, {double{proto.f()}}};
      case AttributeProto::INT: return Literal{{}, {proto.i()}};
      case AttributeProto::STRING: return proto.s();
      case AttributeProto::FLOATS: return list_literal(proto.floats());
      case AttributeProto::INTS: return list_literal(proto.ints());
      case AttributeProto::STRINGS:
        if (proto.strings().empty()) return Literal{{0}, {}};
        return Strings(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR: return read_onnx_tensor(field(AttributeProto::kTFieldNumber), weights_);
      case AttributeProto::SPARSE_TENSOR:
        return read_onnx_sparse_tensor(field(AttributeProto::kSparseTensorFieldNumber), weights_);
      case AttributeProto::GRAPH: return subgraphs({field(AttributeProto::kGFieldNumber)}, inner);
      case AttributeProto::GRAPHS: return subgraphs(held.all(AttributeProto::kGraphsFieldNumber), inner);
      default: refuse("attributes that hold a type or a list of tensors are not supported");
    }
  }

  std::vector<ModelGraph> subgraphs(const std::vector<FileBytes>& messages, const Scope& scope) {
    if (scope.depth > max_subgraph_depth)
      refuse("subgraphs are nested more than {} deep", max_subgraph_depth);
    std::vector<ModelGraph> graphs;
    for (const FileBytes& bytes : messages) {
      GraphProto outline;
      graphs.push_back(graph(bytes, scope, outline));
      for (const onnx::ValueInfoProto& input : outline.input())
        graphs.back().parameters.push_back(input.name());
    }
    return graphs;
  }

  WeightFiles& weights_;
  Problems& problems_;
};

}  // namespace

Model read_onnx_model(const FileBytes& bytes, WeightFiles& weights, Problems& problems) {
  return OnnxReader(weights, problems).read(bytes);
}

}  // namespace graphrun
