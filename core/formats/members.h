// A member is a named array of a .npz or .safetensors file. A member of a type that graphrun lacks is an
// error only if it is wanted.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/tensor.h"

namespace graphrun {

struct UnsupportedType : Error {
  explicit UnsupportedType(const std::string& message, bool holds_text = false)
      : Error(Fault::bad_input, message), is_text(holds_text) {}

  bool is_text;
};

struct Member {
  std::string name;
  Tensor tensor;  ///< The tensor is absent if its type is not supported.
  std::optional<UnsupportedType> problem;

  /// Refuses a member whose type is not supported.
  const Tensor& value() const {
    if (problem) throw problem->at("member " + quote(name));
    return tensor;
  }
};

using Members = std::vector<Member>;

}  // namespace graphrun
