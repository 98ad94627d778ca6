#include "core/ops/signature.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/overloaded.h"
#include "core/base/text.h"

namespace graphrun::ops {
namespace {

using Presence = InputRule::Presence;

bool is_input(const InputRule& rule, int opset) { return opset >= rule.first_opset; }
bool is_attribute(const InputRule& rule, int opset) { return rule.was_attribute && !is_input(rule, opset); }
bool in_force(const AttributeRule& rule, int opset) {
  return opset >= rule.first_opset && opset <= rule.last_opset;
}
bool is_given(const ModelOperand& operand) { return !std::holds_alternative<std::monostate>(operand); }

/// Returns the literal as it would be written in JSON, or "[...]" if it is long or nested.
std::string spelling(const Literal& literal) {
  if (literal.shape.size() > 1 || literal.numbers.size() > max_rank) return "[...]";
  Strings numbers;
  for (const Number& number : literal.numbers) {
    numbers.push_back(std::visit([](auto x) { return fmt::to_string(x); }, number));
  }
  return literal.shape.empty() ? numbers[0] : fmt::format("[{}]", fmt::join(numbers, ", "));
}

/// Returns the node's list of inputs as JSON, with the attributes that belong there moved into it.
std::string input_form(const Operator& op, const ModelNode& node) {
  Strings inputs;
  for (const ModelOperand& operand : node.inputs) {
    inputs.push_back(match(
        operand, [](std::monostate) { return std::string("null"); },
        [](const std::string& name) { return quote(name); }, [](const Literal& x) { return spelling(x); }));
  }
  for (size_t k = 0; k < op.inputs.size(); ++k) {
    const AttributeValue* value = node.attribute(op.inputs[k].name);
    if (value == nullptr) continue;
    inputs.resize(std::max(inputs.size(), k + 1), "null");
    const auto* literal = std::get_if<Literal>(value);
    inputs[k] = literal != nullptr ? spelling(*literal) : "...";
  }
  return fmt::format("\"inputs\": [{}]", fmt::join(inputs, ", "));
}

std::vector<std::string_view> attribute_names(const Operator& op, int opset) {
  std::vector<std::string_view> names;
  for (const AttributeRule& rule : op.attributes) {
    if (in_force(rule, opset)) names.push_back(rule.name);
  }
  for (const InputRule& rule : op.inputs) {
    if (is_attribute(rule, opset)) names.push_back(rule.name);
  }
  return names;
}

void check_attribute(const Operator& op, const ModelNode& node, int opset, std::string_view name) {
  const std::vector<std::string_view> names = attribute_names(op, opset);
  if (std::ranges::count(names, name) > 0) return;

  const auto input = std::ranges::find(op.inputs, name, &InputRule::name);
  if (input != op.inputs.end() && is_input(*input, opset)) {
    refuse("at opset {}, {} is an input, not an attribute: write {}", opset, quote(name),
           input_form(op, node));
  }
  const auto rule = std::ranges::find(op.attributes, name, &AttributeRule::name);
  if (rule != op.attributes.end()) {
    const bool early = opset < rule->first_opset;
    refuse("the attribute {} exists {} opset {}, but the graph's opset is {}", quote(name),
           early ? "from" : "up to", early ? rule->first_opset : rule->last_opset, opset);
  }
  if (names.empty()) refuse("unknown attribute {}; {} takes none", quote(name), op.name);
  const std::string nearest = suggestion(name, names);
  if (!nearest.empty()) refuse("unknown attribute {}{}", quote(name), nearest);
  refuse("unknown attribute {}; {} takes {}", quote(name), op.name, fmt::join(names, ", "));
}

void require_attribute(const ModelNode& node, std::string_view name) {
  if (node.attribute(name) == nullptr) refuse("the attribute {} is missing", quote(name));
}

/// Returns a sentence such as "Clip takes the inputs (input, min?, max?)".
std::string usage(const Operator& op, int opset) {
  Strings names;
  std::string moved;
  for (const InputRule& rule : op.inputs) {
    const char* mark = rule.presence == Presence::optional   ? "?"
                       : rule.presence == Presence::variadic ? "..."
                                                             : "";
    if (is_input(rule, opset)) names.push_back(fmt::format("{}{}", rule.name, mark));
    if (is_attribute(rule, opset))
      moved += fmt::format("; at opset {}, {} is an attribute", opset, quote(rule.name));
  }
  if (names.empty()) return fmt::format("{} takes no inputs", op.name);
  return fmt::format("{} takes the inputs ({}){}", op.name, fmt::join(names, ", "), moved);
}

void check_inputs(const Operator& op, const ModelNode& node, int opset) {
  const bool variadic = !op.inputs.empty() && op.inputs.back().presence == Presence::variadic;
  for (size_t k = 0; k < std::max(op.inputs.size(), node.inputs.size()); ++k) {
    const InputRule* rule = k < op.inputs.size() ? &op.inputs[k] : variadic ? &op.inputs.back() : nullptr;
    const bool given = k < node.inputs.size() && is_given(node.inputs[k]);
    if (rule == nullptr || !is_input(*rule, opset)) {
      if (given) refuse("it has {}, but {}", count_of(std::ssize(node.inputs), "input"), usage(op, opset));
    } else if (!given && rule->presence != Presence::optional) {
      refuse("the input {} is missing: {}", quote(rule->name), usage(op, opset));
    }
  }
}

}  // namespace

void check_signature(const Operator& op, const ModelNode& node, int opset) {
  for (const Attribute& attribute : node.attributes) check_attribute(op, node, opset, attribute.name);
  check_inputs(op, node, opset);
  for (const AttributeRule& rule : op.attributes) {
    if (rule.required) require_attribute(node, rule.name);
  }
  for (const InputRule& rule : op.inputs) {
    if (is_attribute(rule, opset) && rule.presence == Presence::required) require_attribute(node, rule.name);
  }
}

}  // namespace graphrun::ops
