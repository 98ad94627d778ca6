// ONNX defines some of its operators as function bodies made of other operators. Such a body stands in for an
// operator that has no lowering of its own.
//
// The first call here builds libonnx's registry of schemas, which takes as long as starting the program
// twice. So only a name that is not in the table of operators may lead here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/model.h"

namespace graphrun {

struct OnnxBodySummary {
  std::string op;
  int first_opset = 1;  ///< It is 1 for an operator of another domain, which any opset may use.
  DTypes types;         ///< These are the types that its first input may have.
};

bool has_onnx_body(std::string_view op, int opset);

/// Lists the operators that have a function body at the newest opset.
std::vector<OnnxBodySummary> list_onnx_bodies();

struct BodyInput {
  DType dtype;
  Shape shape;
};

/// Returns a model that computes the node's first `results` results. Its inputs are those that the node is
/// given, in order. Refuses a node that does not fit the operator's schema.
Model onnx_body(const ModelNode& node, int opset, std::span<const std::optional<BodyInput>> inputs,
                int results);

}  // namespace graphrun
