// What an operator's lowering sees of its node: inputs whose types are checked, and attributes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/ops/attributes.h"
#include "core/ops/axes.h"
#include "core/ops/operators.h"
#include "core/ops/table.h"

namespace graphrun::ops {

class Call : public Attributes {
 public:
  /// Gives each literal its type and emits it. Refuses an input of a type that `op` does not take.
  Call(Builder& builder, const Operator& op, const Invocation& invocation);

  Builder& builder() const { return builder_; }
  int opset() const { return invocation_.opset; }
  int results_wanted() const { return invocation_.results_wanted; }
  int results_named() const { return static_cast<int>(invocation_.node.outputs.size()); }
  bool omits_result(int k) const { return k >= results_named() || invocation_.node.outputs[k].empty(); }
  uint64_t random_key() const { return invocation_.random_key; }

  /// Returns the type that the inputs without `own_types` share, before any widening.
  DType main_type() const { return main_type_; }

  Term input(size_t position) const;  ///< The operator's table must require this input.
  std::optional<Term> optional_input(size_t position) const;
  /// Like optional_input(), but an empty tensor also counts as omitted.
  std::optional<Term> nonempty_input(size_t position) const;
  Terms inputs() const;  ///< It returns all the inputs that are given.

  /// Returns the elements of the input `name`; or the attribute, at an opset where it is one. An optional
  /// attribute that is an empty list counts as absent, since exporters write it for "the default".
  std::optional<Dims> list(std::string_view name) const;
  Dims required_list(std::string_view name) const;

  /// Like required_list(), but the list must have exactly one number.
  Dim single(std::string_view name) const;

  /// Returns the attribute "axis", resolved to [0, rank).
  int axis(int rank, int fallback = 0) const { return resolve_axis(integer("axis", fallback), rank); }

 private:
  const InputRule& rule(size_t position) const;
  bool is_required(std::string_view name) const;
  std::string label(size_t position) const;
  DType choose_main_type() const;
  Term typed_input(size_t position) const;
  Term typed_literal(size_t position, const Literal& literal) const;

  Builder& builder_;
  const Operator& op_;
  const Invocation& invocation_;
  DType main_type_;
  std::vector<std::optional<Term>> inputs_;
};

}  // namespace graphrun::ops
