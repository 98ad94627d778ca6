// A model with its names resolved and its structure checked, but no types or shapes yet.
//
// Replicate, Execute and ParallelExecute are gone: their bodies are inlined, once for each replica, and a
// keyed Send and Recv is an ordinary edge. Only branches and loops still own regions. Accesses to
// variables are explicit, and ordered by control edges.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/device_name.h"
#include "core/base/id.h"
#include "core/model/model.h"

namespace graphrun {

/// One result of an item.
struct Use {
  OriginId item;
  int result = 0;
  int element = -1;  ///< If it is not negative, the result is a sequence, and this is one tensor of it.

  auto operator<=>(const Use&) const = default;
};

/// An omitted input, a value, or a literal.
using Source = std::variant<std::monostate, Use, const Literal*>;

struct Region {
  std::vector<OriginId> parameters;
  std::vector<OriginId> items;  ///< Each comes after all that it depends on.
  std::vector<Use> results;
};

enum class Role : uint8_t {
  input,       ///< Model::inputs[index]
  constant,    ///< `tensor`
  variable,    ///< One copy of Model::variables[index]. It is in no region.
  parameter,   ///< Of a loop's region
  read,        ///< A snapshot of variables[0]
  assign,      ///< Sets all of `variables`. Sources: the old value, if it needs that, and the operand.
  operation,   ///< An operator of the table
  call,        ///< An operator that ONNX defines by a function body
  container,   ///< An operator on sequences or optionals
  forward,     ///< Its results are its sources: Send, Recv, Execute, ParallelExecute
  split,       ///< Part `index` of `parts` of its source
  join,        ///< Replicate: each result joins `parts` sources
  all_reduce,  ///< One source for each replica
  branch,      ///< Regions: then, else
  loop,        ///< Regions: the body, and for While the condition
};

/// A node, or anything else that has a value.
struct Item {
  Role role = Role::operation;
  std::string name;  ///< With those of the nodes around it: "loop/step/guess".
  std::string_view op;
  const ModelNode* node = nullptr;
  const Tensor* tensor = nullptr;
  int index = 0;
  int parts = 0;
  int results_wanted = 1;

  std::vector<Source> sources;
  std::vector<OriginId> after;
  std::vector<OriginId> earlier_accesses;  ///< To the same variables, which file order puts first.
  std::vector<OriginId> variables;
  std::vector<Region> regions;
  std::vector<Use> captures;      ///< What its regions take from outside.
  std::vector<OriginId> members;  ///< The items that were inlined from its subgraphs.
  bool always_runs = false;       ///< It, or something in its regions, writes a variable or sends.

  std::optional<DeviceName> pin;
  int replica = -1;
  OriginId replicate;  ///< The Replicate that it was inlined from.
  OriginId execute;    ///< The Execute that it was inlined from. An Execute's own is itself.
};

struct NamedUse {
  std::string name;
  Use use;
};

/// It refers into the Model, which must outlive it.
struct Outline {
  const Model* model = nullptr;
  IdVector<OriginId, Item> items;
  Region main;
  std::vector<OriginId> inputs;
  std::vector<NamedUse> variables;  ///< Each variable's value when the main graph ends.
};

/// The operators that the outline knows nothing about.
struct OperatorCatalog {
  std::vector<std::string_view> names;                        ///< Sorted.
  std::function<void(const ModelNode&, int opset)> check;     ///< Refuses a malformed node.
  std::function<bool(std::string_view, int opset)> has_body;  ///< For a name that is not among `names`.
};

/// Refuses the first problem; or, with `problems`, lists them all there, and leaves the faulty items
/// with an empty `op`.
Outline make_outline(const Model& model, const OperatorCatalog& catalog,
                     std::vector<std::string>* problems = nullptr);

/// An error whose message already says where it is.
class PlacedError : public Error {
 public:
  explicit PlacedError(const Error& error) : Error(error) {}
};

/// `model.json: node "h" (MatMul)`, for the start of a message.
std::string place_of(const Outline& outline, OriginId id);

/// Calls `visit` with each item whose result or completion `item` needs.
template <typename Visit>
void for_each_dependency(const Item& item, const Visit& visit) {
  for (const Source& source : item.sources) {
    if (const Use* use = std::get_if<Use>(&source)) visit(use->item);
  }
  for (const Use& use : item.captures) visit(use.item);
  for (const OriginId before : item.after) visit(before);
  for (const OriginId before : item.earlier_accesses) visit(before);
}

}  // namespace graphrun

template <>
struct std::hash<graphrun::Use> {
  size_t operator()(graphrun::Use use) const noexcept {
    return (size_t{use.item.index()} << 8U) + static_cast<size_t>(use.result) +
           (static_cast<size_t>(use.element) << 40U);
  }
};
