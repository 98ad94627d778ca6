// Looks up ONNX's definitions of its operators.
#pragma once

#include <onnx/defs/schema.h>

#include <string_view>

#include "core/tensor/dtype.h"

namespace graphrun {

/// Returns libonnx's registry, extended by the operators and versions that are newer than that library.
const onnx::ISchemaRegistry& onnx_schemas();

/// Returns null if ONNX has no such operator. For "DOMAIN.OP" it takes the newest version.
const onnx::OpSchema* find_schema(std::string_view op, int opset);

/// Says whether an input or an output may be a tensor of that type.
bool allows(const onnx::OpSchema::FormalParameter& parameter, DType dtype);

}  // namespace graphrun
