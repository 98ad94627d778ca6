// Functions that a model defines. Each call is replaced by a copy of the body, so nothing later sees one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/model/model.h"

namespace graphrun {

struct ModelFunction {
  ModelGraph body;                  ///< The body sees no names but its own.
  std::vector<Attribute> defaults;  ///< These stand in for the attributes that a call leaves out.
  int opset = 0;                    ///< The body's nodes have this opset; 0 means the model's.
};

/// Returns the function that nodes with this operator call, or null. The pointer must stay valid.
using FunctionSource = std::function<const ModelFunction*(const std::string& op)>;

/// The nodes and values of a call are named CALL/NAME. Refuses recursion, and a call that does not fit.
void inline_functions(Model& model, const FunctionSource& find);

}  // namespace graphrun
