// Functions that a model defines. Each call is replaced by a copy of the body, so nothing later sees one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/model/model.h"

namespace graphrun {

struct ModelFunction {
  ModelGraph body;                  ///< It sees no names but its own.
  std::vector<Attribute> defaults;  ///< For the attributes that a call leaves out.
  int opset = 0;                    ///< Of its nodes; 0 for the model's.
};

/// The function that nodes with this operator call, or null. It stays where it is.
using FunctionSource = std::function<const ModelFunction*(const std::string& op)>;

/// The nodes and values of a call are named CALL/NAME. Refuses recursion, and a call that does not fit.
void inline_functions(Model& model, const FunctionSource& find);

}  // namespace graphrun
