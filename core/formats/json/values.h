// Literals and tensors in JSON, and files of them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/base/files.h"
#include "core/formats/files.h"
#include "core/formats/json/json.h"
#include "core/formats/weights.h"

namespace graphrun {

/// A number, a boolean, "nan", "inf", "-inf", or a rectangular nested list of them.
Literal as_literal(const Json& json);

DType as_dtype(const Json& json);

struct TensorContext {
  WeightFiles& weights;
  std::string_view name;       ///< It seeds a random tensor that has no seed.
  std::optional<DType> dtype;  ///< For a tensor that names no type.
};

/// A tensor in any of its forms. A literal is given a type.
Tensor as_tensor(const Json& json, const TensorContext& context);

/// The same, but a literal stays one.
LoadedValue as_value(const Json& json, const TensorContext& context);

/// A map from names to values, or else one value, whose name is then empty.
std::vector<NamedValue> as_values(const Json& json, WeightFiles& weights);

/// Text that reads back as the same element.
std::string json_element(const Tensor& tensor, int64_t index);

void write_json_values(AtomicFile& file, const NamedTensors& values);

}  // namespace graphrun
