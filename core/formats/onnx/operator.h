// What ONNX's own definition of an operator demands, where a JSON graph may leave it unsaid.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/formats/onnx/file.h"
#include "core/model/model.h"

namespace onnx {
class OpSchema;
}

namespace graphrun {

/// An input of a node: omitted, a literal, or a value. The type of a value is empty if it is not known.
using OnnxArgument = std::variant<std::monostate, const Literal*, onnx::TypeProto>;

class OnnxOperator {
 public:
  /// Refuses one that ONNX lacks at that opset. Of "DOMAIN.OP" it takes the newest version.
  OnnxOperator(std::string_view name, int opset);

  /// The literal at `position`, with the type that the operator and the other inputs give it.
  Tensor typed_literal(std::span<const OnnxArgument> arguments, size_t position) const;

  /// For any attribute but a subgraph.
  void write_attribute(const Attribute& attribute, OnnxFile& file, onnx::AttributeProto& proto) const;

  /// Sets the node's operator and domain.
  void name(onnx::NodeProto& node) const;

  /// What a model must import for it.
  onnx::OperatorSetIdProto import() const;

  /// Whether it has the same definition at that opset.
  bool is_unchanged_at(int opset) const;

  bool is_optional_result(size_t position) const;

  /// Refuses a node with inputs, results or attributes that ONNX does not allow.
  void verify(const onnx::NodeProto& node) const;

  /// The types of a node's results, without shapes. Refuses inputs of types that ONNX does not allow.
  std::vector<onnx::TypeProto> result_types(const onnx::NodeProto& node,
                                            std::span<const onnx::TypeProto> inputs) const;

 private:
  const onnx::OpSchema* schema_;
  int opset_;
};

onnx::TypeProto onnx_tensor_type(DType dtype);  ///< With no shape.
onnx::TypeProto onnx_scalar_type(DType dtype);

/// The main graph's outputs, with what ONNX's shape inference can tell of their types.
std::vector<onnx::ValueInfoProto> inferred_outputs(onnx::ModelProto model);

}  // namespace graphrun
