// The user's operators: the one table of them, and how a node of the model becomes primitives.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/model.h"
#include "core/ops/builder.h"
#include "core/ops/host_work.h"

namespace graphrun {

/// An omitted input, a value, or a literal that has no type yet.
using Argument = std::variant<std::monostate, ValueId, const Literal*>;

/// One use of an operator.
struct Invocation {
  const ModelNode& node;
  int opset = default_opset;
  std::vector<Argument> arguments;
  int results_wanted = 1;   ///< It is one more than the last result that is named or used.
  uint64_t random_key = 0;  ///< It is derived from the run's seed and the node's name.
  /// Gives the results of an operator whose shapes depend on the data.
  std::function<std::vector<ValueId>(Builder&, const HostWork&)> on_host = fold_host_work;
};

struct OperatorSummary {
  std::string_view name;
  std::string_view family;  ///< Examples are "element-wise", "reduction" and "shape".
  DTypes types;             ///< The operator's main input may have these types.
  bool product = false;     ///< It needs MatMul or Conv, which a device may have for fewer types.
  int first_opset = 1;
};

/// Returns the operators, sorted by name.
std::vector<OperatorSummary> list_operators();

/// Returns the attributes that an operator of the table has at any opset, sorted by name.
std::vector<std::string_view> list_attributes(std::string_view op);

/// Refuses what is wrong with a node whatever its inputs' types: an unknown attribute (with the
/// nearest name, or the input form if this opset takes it as an input), a missing one, or the wrong
/// number of inputs. `node.op` is in the table.
void check_operator(const ModelNode& node, int opset);

/// Emits a checked node's primitives, and returns its results. Errors do not name the node.
std::vector<ValueId> lower_operator(Builder& builder, const Invocation& invocation);

}  // namespace graphrun
