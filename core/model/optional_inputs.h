// An input that has the name of one of the main graph's constants is optional, as in ONNX. A value that is
// given for it replaces the constant. Without one it is no input at all, so the constant is folded and
// packed.
#pragma once

#include <set>

#include "core/model/model.h"

namespace graphrun {

/// Returns, for each of the model's inputs, whether it is optional.
std::vector<bool> optional_inputs(const Model& model);

/// Makes each optional input an ordinary one if its name is among `given`, and only a constant otherwise.
Model with_optional_inputs_settled(Model model, const std::set<std::string>& given);

}  // namespace graphrun
