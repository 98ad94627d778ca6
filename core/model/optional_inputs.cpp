#include "core/model/optional_inputs.h"

#include <unordered_set>
#include <utility>

namespace graphrun {

std::vector<bool> optional_inputs(const Model& model) {
  std::unordered_set<std::string_view> constants;
  for (const NamedTensor& constant : model.graph.constants) constants.insert(constant.name);
  std::vector<bool> optional;
  for (const ModelInput& input : model.inputs)
    optional.push_back(!input.default_value && constants.contains(input.name));
  return optional;
}

Model with_optional_inputs_settled(Model model, const std::set<std::string>& given) {
  const std::vector<bool> optional = optional_inputs(model);
  std::vector<ModelInput> inputs = std::exchange(model.inputs, {});
  std::set<std::string> replaced;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (optional[k] && !given.contains(inputs[k].name)) continue;
    if (optional[k]) replaced.insert(inputs[k].name);
    model.inputs.push_back(std::move(inputs[k]));
  }
  std::erase_if(model.graph.constants,
                [&](const NamedTensor& constant) { return replaced.contains(constant.name); });
  return model;
}

}  // namespace graphrun
