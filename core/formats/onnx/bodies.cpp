#include "core/formats/onnx/bodies.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/formats/model_readers.h"
#include "core/formats/onnx/schema.h"
#include "core/model/structural.h"

namespace graphrun {
namespace {

using onnx::AttributeProto;
using onnx::OpSchema;

/// The nodes that stand in for a node's subgraphs have this domain.
constexpr std::string_view subgraph_domain = "graphrun.subgraph";

bool has_body(const OpSchema* schema) {
  return schema != nullptr && !schema->Deprecated() &&
         (schema->HasFunction() || schema->HasContextDependentFunction());
}

/// libonnx would copy a subgraph into the body that it builds, so it gets one stand-in node instead.
void write_stand_in(const ModelGraph& graph, const std::string& name, onnx::GraphProto& proto) {
  proto.set_name(name);
  onnx::NodeProto& call = *proto.add_node();
  call.set_name(name);
  call.set_domain(subgraph_domain);
  call.set_op_type(name);
  for (size_t k = 0; k < graph.parameters.size(); ++k) {
    call.add_input(fmt::format("{}_input_{}", name, k));
    proto.add_input()->set_name(call.input(call.input_size() - 1));
  }
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    call.add_output(fmt::format("{}_output_{}", name, k));
    proto.add_output()->set_name(call.output(call.output_size() - 1));
  }
}

void write_attribute(const ModelNode& node, const std::string& name, const OpSchema& schema,
                     AttributeProto& proto) {
  const auto rule = schema.attributes().find(name);
  if (rule == schema.attributes().end()) {
    std::vector<std::string_view> known;
    for (const auto& entry : schema.attributes()) known.emplace_back(entry.first);
    refuse("unknown attribute {}{}", quote(name), suggestion(name, known));
  }
  proto.set_name(name);
  proto.set_type(rule->second.type);
  const auto number = [&](DType dtype) {
    const auto* literal = std::get_if<Literal>(node.attribute(name));
    if (literal == nullptr || literal->numbers.size() != 1)
      refuse("the attribute {} must be one number", quote(name));
    return within("the attribute " + quote(name), [&] { return to_tensor(*literal, dtype); });
  };
  switch (rule->second.type) {
    case AttributeProto::FLOAT: return proto.set_f(number(DType::float32).values<float>()[0]);
    case AttributeProto::INT: return proto.set_i(number(DType::int64).integer_at(0));
    case AttributeProto::STRING: return proto.set_s(text_attribute(node, name));
    case AttributeProto::GRAPH: return write_stand_in(graph_attribute(node, name), name, *proto.mutable_g());
    case AttributeProto::INTS:
      for (const int64_t value : integers_attribute(node, name)) proto.add_ints(value);
      return;
    default: refuse("the attribute {} is of a kind that is not supported", quote(name));
  }
}

onnx::TypeProto type_proto(const BodyInput& input) {
  onnx::TypeProto type;
  type.mutable_tensor_type()->set_elem_type(info(input.dtype).onnx_number);
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const int64_t size : input.shape) shape.add_dim()->set_dim_value(size);
  return type;
}

/// Returns the newest form of the body, with the schema's defaults filled in.
onnx::FunctionProto function_for(const OpSchema& schema, const onnx::NodeProto& call,
                                 const std::vector<onnx::TypeProto>& types) {
  onnx::FunctionProto function;
  bool built = true;
  try {
    schema.Verify(call);
    if (schema.HasFunction()) {
      function = *schema.GetFunction(schema.function_opset_versions().back());
    } else {
      built = schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), function,
                                                   schema.context_dependent_function_opset_versions().back());
    }
  } catch (const std::exception& error) {
    refuse("{}", printable(error.what()));
  }
  if (!built) refuse("ONNX's definition of it does not take these attributes, types and shapes");
  function.set_name(call.op_type());
  function.set_domain(call.domain());
  for (const auto& entry : schema.attributes()) {
    if (entry.second.default_value.has_type()) *function.add_attribute_proto() = entry.second.default_value;
  }
  return function;
}

Model read_back(const onnx::ModelProto& proto) {
  WeightFiles weights({});
  Problems problems;
  Model model = read_onnx_model(FileBytes::holding(proto.SerializeAsString()), weights, problems);
  if (!problems.empty()) refuse("ONNX's definition of it: {}", problems[0].what());
  return model;
}

void set_opset(ModelGraph& graph, int opset) {
  for (ModelNode& node : graph.nodes) {
    if (node.opset == 0) node.opset = opset;
    for_each_subgraph(node, [&](ModelGraph& inner) { set_opset(inner, opset); });
  }
}

/// Makes each stand-in an Execute of the subgraph that it stands for.
void replace_stand_ins(ModelGraph& body, const ModelNode& call, int opset) {
  for (ModelNode& node : body.nodes) {
    for_each_subgraph(node, [&](ModelGraph& inner) { replace_stand_ins(inner, call, opset); });
    if (!node.op.starts_with(subgraph_domain)) continue;
    ModelGraph subgraph = graph_attribute(call, node.op.substr(subgraph_domain.size() + 1));
    set_opset(subgraph, opset);
    node.op = "Execute";
    node.attributes = {{"body", std::vector{std::move(subgraph)}}};
  }
}

}  // namespace

bool has_onnx_body(std::string_view op, int opset) { return has_body(find_schema(op, opset)); }

std::vector<OnnxBodySummary> list_onnx_bodies() {
  std::vector<OnnxBodySummary> bodies;
  for (const OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (!has_body(&schema) || schema.inputs().empty()) continue;
    const bool is_default = schema.domain().empty();
    OnnxBodySummary& body =
        bodies.emplace_back(is_default ? schema.Name() : schema.domain() + '.' + schema.Name());
    body.first_opset = is_default ? schema.since_version() : 1;
    while (body.first_opset > 1 && has_onnx_body(body.op, body.first_opset - 1)) --body.first_opset;
    for (const DTypeInfo& entry : dtype_table) {
      if (allows(schema.inputs()[0], entry.dtype)) body.types = body.types | entry.dtype;
    }
  }
  return bodies;
}

Model onnx_body(const ModelNode& node, int opset, std::span<const std::optional<BodyInput>> inputs,
                int results) {
  const OpSchema& schema = *find_schema(node.op, opset);
  onnx::ModelProto proto;
  onnx::GraphProto& graph = *proto.mutable_graph();
  onnx::NodeProto& call = *graph.add_node();
  call.set_name(schema.Name());
  call.set_op_type(schema.Name());
  call.set_domain(schema.domain());
  std::vector<onnx::TypeProto> types;
  for (const std::optional<BodyInput>& input : inputs) {
    const std::string name = input ? fmt::format("input_{}", types.size()) : "";
    call.add_input(name);
    types.push_back(input ? type_proto(*input) : onnx::TypeProto());
    if (!input) continue;
    onnx::ValueInfoProto& declared = *graph.add_input();
    declared.set_name(name);
    *declared.mutable_type() = types.back();
  }
  for (int k = 0; k < std::max(results, schema.min_output()); ++k) {
    call.add_output(fmt::format("output_{}", k));
    graph.add_output()->set_name(call.output(k));
  }
  for (const Attribute& attribute : node.attributes)
    write_attribute(node, attribute.name, schema, *call.add_attribute());
  *proto.add_functions() = function_for(schema, call, types);
  *proto.mutable_opset_import() = proto.functions(0).opset_import();

  Model body = read_back(proto);
  replace_stand_ins(body.graph, node, opset);
  return body;
}

}  // namespace graphrun
