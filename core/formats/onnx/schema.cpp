// libonnx 1.22 ends at opset 27. This file adds what ONNX 1.24 has changed, as far as writing a model needs
// it: the operators' inputs, outputs, attributes and types.
#include "core/formats/onnx/schema.h"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "core/base/text.h"

namespace graphrun {
namespace {

using onnx::AttributeProto;
using onnx::OpSchema;

std::string tensor_type_name(DType dtype) {
  return "tensor(" + lower_case(onnx::TensorProto::DataType_Name(info(dtype).onnx_number)) + ')';
}

struct Parameter {
  const char* name;
  const char* type;  ///< It names one of the operator's type constraints.
  OpSchema::FormalParameterOption option = OpSchema::Single;
};

/// A revision is a new operator or a new version of one. What it leaves out comes from the version before.
struct Revision {
  const char* op;
  int opset;
  std::vector<std::pair<const char*, AttributeProto::AttributeType>> new_attributes;
  std::map<std::string, DTypes> types;  ///< The key is the name of a constraint.
  std::vector<Parameter> inputs;
  std::vector<Parameter> new_outputs;
  onnx::InferenceFunction infer;
};

void like_first_input(onnx::InferenceContext& context) { onnx::propagateShapeAndTypeFromFirstInput(context); }

/// Every result has the first input's type. Its shape is left to graphrun's own lowering.
void type_of_first_input(onnx::InferenceContext& context) {
  for (size_t k = 0; k < context.getNumOutputs(); ++k)
    onnx::propagateElemTypeFromInputToOutput(context, 0, k);
}

/// The states have the type of the past state, input 3, if there is one.
void linear_attention_types(onnx::InferenceContext& context) {
  for (size_t k = 0; k < context.getNumOutputs(); ++k)
    onnx::propagateElemTypeFromInputToOutput(context, k > 0 && context.hasInput(3) ? 3 : 0, k);
}

onnx::InferenceFunction type_from_attribute(const char* name, DType fallback) {
  return [=](onnx::InferenceContext& context) {
    const int64_t number = onnx::getAttribute(context, name, int64_t{info(fallback).onnx_number});
    onnx::updateOutputElemType(context, 0, static_cast<int32_t>(number));
  };
}

void unpacked_type(onnx::InferenceContext& context) {
  onnx::updateOutputElemType(context, 0, onnx::TensorProto::UINT8);
}

std::vector<Revision> revisions() {
  constexpr auto integer = AttributeProto::INT;
  constexpr auto real = AttributeProto::FLOAT;
  constexpr auto text = AttributeProto::STRING;
  constexpr auto optional = OpSchema::Optional;
  constexpr DTypes words = DTypes(DType::uint8) | DType::uint32;
  const Parameter x{"X", "T"};
  const Parameter y{"Y", "T"};
  const std::map<std::string, DTypes> floats = {{"T", float_types}};
  // clang-format off
  return {
      {"Attention", 25, {{"left_window_size", integer}, {"right_window_size", integer}}},
      {"BitShift", 28, {}, {{"T", integer_types}}},
      {"Celu", 28, {}, floats, {}, {}, like_first_input},
      {"Compress", 28, {}, {{"T", all_types}}},
      {"Einsum", 28, {}, {{"T", number_types}}},
      {"OneHot", 28, {}, {{"T3", all_types}}},
      {"ReduceLogSum", 28, {}, floats},
      {"ReduceLogSumExp", 28, {}, floats},
      {"ReverseSequence", 28, {}, {{"T", all_types}}},
      {"SpaceToDepth", 28, {{"mode", text}}},
      {"SwiGLU", 28, {{"alpha", real}}, floats, {{"A", "T"}, {"B", "T"}}, {y}, like_first_input},
      {"Unique", 28, {}, {{"T", all_types}}},
      {"CausalConvWithState", 29, {{"dilation", integer}}, {}, {}, {}, type_of_first_input},
      {"DequantizePacked", 29, {{"format", text}, {"shape", AttributeProto::INTS}, {"output_dtype", integer}},
       {{"T", float_types}, {"B", DType::uint8}}, {{"x", "B"}}, {y},
       type_from_attribute("output_dtype", DType::float32)},
      {"Expm1", 29, {}, floats, {x}, {y}, like_first_input},
      {"GatherND", 29, {}, {{"Tind", index_types}}, {{"data", "T"}, {"indices", "Tind"}}},
      {"GeGLU", 29, {{"approximate", text}}, floats, {{"A", "T"}, {"B", "T"}}, {y}, like_first_input},
      {"Gemm", 29, {}, {}, {}, {}, type_of_first_input},
      {"GroupedMatMul", 29, {{"transB", integer}}, {{"T", float_types}, {"Tind", index_types}},
       {x, {"weights", "T"}, {"group_indices", "Tind"}, {"bias", "T", optional}}, {y}, type_of_first_input},
      {"HammingWindow", 29, {{"alpha", real}, {"beta", real}}},
      {"LinearAttention", 29, {{"v_num_heads", integer}}, {}, {}, {{"states", "S", optional}},
       linear_attention_types},
      {"Log1p", 29, {}, floats, {x}, {y}, like_first_input},
      {"LogCumSumExp", 29, {{"axis", integer}}, floats, {x}, {y}, like_first_input},
      {"MeanVarianceNormalization", 29, {{"epsilon", real}}, {}, {}, {}, like_first_input},
      {"Pack", 29,
       {{"axis", integer}, {"bits", integer}, {"radix", integer}, {"group_size", integer},
        {"output_type", integer}},
       {{"T", DType::uint8}, {"W", words}}, {x}, {{"Y", "W"}},
       type_from_attribute("output_type", DType::uint8)},
      {"ScatterND", 29, {}, {{"Tind", index_types}}, {{"data", "T"}, {"indices", "Tind"}, {"updates", "T"}}},
      {"Unpack", 29, {{"axis", integer}, {"bits", integer}, {"radix", integer}, {"group_size", integer}},
       {{"T", DType::uint8}, {"W", words}, {"I", DType::int64}}, {{"X", "W"}, {"count", "I"}}, {y},
       unpacked_type},
  };
  // clang-format on
}

void inherit(OpSchema& schema, const OpSchema& before, const Revision& revision) {
  for (const auto& entry : before.attributes()) schema.Attr(entry.second);
  for (const OpSchema::TypeConstraintParam& constraint : before.typeConstraintParams()) {
    if (!revision.types.contains(constraint.type_param_str))
      schema.TypeConstraint(constraint.type_param_str, constraint.allowed_type_strs, std::string());
  }
  for (int k = 0; k < std::ssize(before.inputs()); ++k) schema.Input(k, before.inputs()[k]);
  for (int k = 0; k < std::ssize(before.outputs()); ++k) schema.Output(k, before.outputs()[k]);
  schema.TypeAndShapeInferenceFunction(before.GetTypeAndShapeInferenceFunction());
}

OpSchema schema_of(const Revision& revision) {
  OpSchema schema;
  schema.SetName(revision.op).SetDomain("").SinceVersion(revision.opset);
  if (const OpSchema* before = onnx::OpSchemaRegistry::Schema(revision.op, revision.opset))
    inherit(schema, *before, revision);
  for (const auto& [name, type] : revision.new_attributes) schema.Attr({name, "", type, false});
  for (const auto& [constraint, types] : revision.types) {
    std::vector<std::string> names;
    for (const DTypeInfo& entry : dtype_table) {
      if (types.contains(entry.dtype)) names.push_back(tensor_type_name(entry.dtype));
    }
    schema.TypeConstraint(constraint, names, std::string());
  }
  for (int k = 0; const Parameter& input : revision.inputs)
    schema.Input(k++, input.name, "", input.type, input.option);
  for (const Parameter& output : revision.new_outputs)
    schema.Output(static_cast<int>(schema.outputs().size()), output.name, "", output.type, output.option);
  if (revision.infer) schema.TypeAndShapeInferenceFunction(revision.infer);
  schema.Finalize();
  return schema;
}

class Schemas final : public onnx::ISchemaRegistry {
 public:
  Schemas() {
    for (const Revision& revision : revisions()) revised_.emplace(revision.op, schema_of(revision));
  }

  const OpSchema* GetSchema(const std::string& op, int opset, const std::string& domain) const override {
    const auto found = domain.empty() ? revised_.find(op) : revised_.end();
    if (found != revised_.end() && found->second.since_version() <= opset) return &found->second;
    return onnx::OpSchemaRegistry::Schema(op, opset, domain);
  }

 private:
  std::map<std::string, OpSchema> revised_;
};

}  // namespace

const onnx::ISchemaRegistry& onnx_schemas() {
  static const Schemas schemas;
  return schemas;
}

const OpSchema* find_schema(std::string_view op, int opset) {
  const size_t dot = op.rfind('.');
  if (dot == std::string_view::npos) return onnx_schemas().GetSchema(std::string(op), opset);
  if (!op.starts_with("ai.onnx.")) return nullptr;
  return onnx::OpSchemaRegistry::Schema(std::string(op.substr(dot + 1)), std::string(op.substr(0, dot)));
}

bool allows(const OpSchema::FormalParameter& parameter, DType dtype) {
  const std::string name = tensor_type_name(dtype);
  return std::ranges::any_of(parameter.GetTypes(), [&](const std::string* type) { return *type == name; });
}

}  // namespace graphrun
