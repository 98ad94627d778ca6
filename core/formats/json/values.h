// Reads and writes literals and tensors in JSON, and files of them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/files.h"
#include "core/formats/files.h"
#include "core/formats/json/json.h"
#include "core/formats/weights.h"

namespace graphrun {

/// A literal is a number, a boolean, "nan", "inf", "-inf", or a rectangular nested list of those.
Literal as_literal(const Json& json);

DType as_dtype(const Json& json);

struct TensorContext {
  WeightFiles& weights;
  std::string_view name;       ///< The name seeds a random tensor that has no seed.
  std::optional<DType> dtype;  ///< A tensor that names no type takes this one.
};

/// Reads a tensor in any of its forms. A literal is given a type.
Tensor as_tensor(const Json& json, const TensorContext& context);

/// Reads a tensor as as_tensor() does, but leaves a literal without a type.
LoadedValue as_value(const Json& json, const TensorContext& context);

/// Reads an object that maps names to values, or else a single value, whose name is then empty.
std::vector<NamedValue> as_values(const Json& json, WeightFiles& weights);

/// Returns text that reads back as the same element.
std::string json_element(const Tensor& tensor, int64_t index);

void write_json_values(AtomicFile& file, const NamedTensors& values);

}  // namespace graphrun
