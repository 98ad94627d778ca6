// Reads ONNX's TensorProto and SparseTensorProto.
#pragma once

#include <string>

#include "core/formats/bytes.h"
#include "core/formats/weights.h"

namespace graphrun {

/// Elements are not copied if this file, or an external one, stores them in their layout in memory.
Tensor read_onnx_tensor(const FileBytes& bytes, WeightFiles& weights);
std::string onnx_tensor_name(const FileBytes& bytes);

/// Returns the tensor in dense form.
Tensor read_onnx_sparse_tensor(const FileBytes& bytes, WeightFiles& weights);
std::string onnx_sparse_tensor_name(const FileBytes& bytes);

/// Says whether a TensorProto holds strings, 8-bit floats or another type that graphrun lacks.
bool has_unsupported_type(const FileBytes& bytes);

}  // namespace graphrun
