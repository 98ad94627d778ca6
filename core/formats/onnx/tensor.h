// ONNX's TensorProto and SparseTensorProto.
#pragma once

#include <string>

#include "core/formats/bytes.h"
#include "core/formats/weights.h"

namespace graphrun {

/// Elements that are stored as they lie in memory, here or in an external file, are not copied.
Tensor read_onnx_tensor(const FileBytes& bytes, WeightFiles& weights);
std::string onnx_tensor_name(const FileBytes& bytes);

/// The dense tensor.
Tensor read_onnx_sparse_tensor(const FileBytes& bytes, WeightFiles& weights);
std::string onnx_sparse_tensor_name(const FileBytes& bytes);

/// Whether a TensorProto holds strings, 8-bit floats or another type that graphrun lacks.
bool has_unsupported_type(const FileBytes& bytes);

}  // namespace graphrun
