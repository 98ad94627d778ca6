// Look-ups of ONNX's definitions of its operators.
#pragma once

#include <onnx/defs/schema.h>

#include <string_view>

#include "core/tensor/dtype.h"

namespace graphrun {

/// libonnx's registry, with the operators and versions that are newer than that library.
const onnx::ISchemaRegistry& onnx_schemas();

/// Null if there is none. Of "DOMAIN.OP" it takes the newest version.
const onnx::OpSchema* find_schema(std::string_view op, int opset);

/// Whether an input or an output may be a tensor of that type.
bool allows(const onnx::OpSchema::FormalParameter& parameter, DType dtype);

}  // namespace graphrun
