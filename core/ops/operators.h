// The user's operators: the one table of them, and how a node of the model becomes primitives.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/model.h"
#include "core/ops/builder.h"

namespace graphrun {

/// An omitted input, a value, or a literal that has no type yet.
using Argument = std::variant<std::monostate, ValueId, const Literal*>;

/// One use of an operator.
struct Invocation {
  const ModelNode& node;
  int opset = default_opset;
  std::vector<Argument> arguments;
  int results_wanted = 1;   ///< One more than the last result that is named or used.
  uint64_t random_key = 0;  ///< From the run's seed and the node's name.
};

struct OperatorSummary {
  std::string_view name;
  std::string_view family;  ///< "element-wise", "reduction", "shape"...
  DTypes types;             ///< What its main input may be.
  bool product = false;     ///< It needs MatMul or Conv, which a device may have for fewer types.
};

/// In order of name.
std::vector<OperatorSummary> list_operators();

/// Refuses what is wrong with a node whatever its inputs' types: an unknown attribute (with the
/// nearest name, or the input form if this opset takes it as an input), a missing one, or the wrong
/// number of inputs. `node.op` is in the table.
void check_operator(const ModelNode& node, int opset);

/// Emits a checked node's primitives, and returns its results. Errors do not name the node.
std::vector<ValueId> lower_operator(Builder& builder, const Invocation& invocation);

}  // namespace graphrun
