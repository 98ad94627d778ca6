#include "core/formats/json/schema.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/formats/json/json.h"
#include "core/formats/json/keys.h"
#include "core/model/model.h"

namespace graphrun {
namespace {

/// These are the kinds that have no table of keys.
constexpr auto plain_definitions = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"device", R"({"type": "string", "examples": ["cpu:0", "gpu:0"]})"},
    {"dimension", R"({"type": ["integer", "string", "null"]})"},
    {"distribution", R"({"enum": ["normal", "uniform"]})"},
    {"literal", R"({"type": ["number", "boolean", "string", "array"]})"},
    {"operand", R"({"type": ["string", "number", "boolean", "array", "null"]})"},
    {"result", R"({"type": ["string", "null"]})"},
    {"value", R"({"anyOf": [{"$ref": "#/definitions/tensor"}, {"$ref": "#/definitions/literal"}]})"},
    {"attribute", R"({"anyOf": [{"type": ["number", "boolean", "string", "null"]}, )"
                  R"({"$ref": "#/definitions/subgraph"}, {"$ref": "#/definitions/tensor"}, )"
                  R"({"type": "array", "items": {"$ref": "#/definitions/attribute"}}]})"},
});

std::string schema_of(std::string_view kind) {
  constexpr auto types =
      std::to_array<std::string_view>({"string", "integer", "number", "boolean", "object"});
  if (std::ranges::count(types, kind) > 0) return fmt::format(R"({{"type": "{}"}})", kind);
  return fmt::format(R"({{"$ref": "#/definitions/{}"}})", kind);
}

/// As in the reader, one item may stand for a list of one, and null for an optional key.
std::string property(const JsonKey& key) {
  const bool list = key.kind.starts_with("[]");
  Strings choices = {schema_of(list ? key.kind.substr(2) : key.kind)};
  if (list) choices.insert(choices.begin(), fmt::format(R"({{"type": "array", "items": {}}})", choices[0]));
  if (!key.required) choices.emplace_back(R"({"type": "null"})");
  return fmt::format(R"("{}": {{"description": {}, "anyOf": [{}]}})", key.name, json_string(key.meaning),
                     fmt::join(choices, ", "));
}

std::string object(std::span<const JsonKey> keys, std::string_view more = "") {
  Strings required;
  Strings properties;
  for (const JsonKey& key : keys) {
    if (key.required) required.push_back(json_string(key.name));
    properties.push_back(property(key));
  }
  properties.emplace_back(R"("doc": {}, "$schema": {})");
  return fmt::format(
      R"({{"type": "object", "required": [{}], "additionalProperties": false, "properties": {{)"
      "\n      {}\n    }}{}}}",
      fmt::join(required, ", "), fmt::join(properties, ",\n      "), more);
}

/// Returns the rules that say which attributes a node of each operator may have.
std::string attribute_rules(std::span<const OperatorKeys> operators) {
  Strings rules;
  for (const OperatorKeys& op : operators) {
    Strings attributes;
    for (const std::string_view name : op.attributes)
      attributes.push_back(fmt::format(R"("{}": {})", name, schema_of("attribute")));
    rules.push_back(fmt::format(
        R"({{"if": {{"required": ["op"], "properties": {{"op": {{"const": "{}"}}}}}}, )"
        R"("then": {{"properties": {{"attrs": {{"additionalProperties": false, "properties": {{{}}}}}}}}}}})",
        op.name, fmt::join(attributes, ", ")));
  }
  return fmt::format(", \"allOf\": [\n      {}\n    ]", fmt::join(rules, ",\n      "));
}

}  // namespace

std::string graph_schema(std::span<const OperatorKeys> operators) {
  Strings names;
  for (const OperatorKeys& op : operators) names.push_back(json_string(op.name));
  Strings dtypes = {R"("float")", R"("double")"};
  for (const DTypeInfo& entry : dtype_table) dtypes.push_back(json_string(entry.name));

  Strings definitions;
  const auto define = [&](std::string_view name, std::string_view schema) {
    definitions.push_back(fmt::format(R"(    "{}": {})", name, schema));
  };
  define("graph", object(graph_keys));
  define("subgraph", object(subgraph_keys));
  define("input", object(input_keys));
  define("output_type", object(output_type_keys));
  define("variable", object(variable_keys));
  define("constant", object(constant_keys));
  define("tensor", object(tensor_keys));
  define("node", object(node_keys, attribute_rules(operators)));
  define("operator", fmt::format(R"({{"enum": [{}]}})", fmt::join(names, ", ")));
  define("dtype",
         fmt::format(R"({{"anyOf": [{{"enum": [{}]}}, {{"type": "integer"}}]}})", fmt::join(dtypes, ", ")));
  for (const auto& [name, schema] : plain_definitions) define(name, schema);
  return fmt::format(R"({{
  "$schema": "http://json-schema.org/draft-07/schema#",
  "title": "graphrun graph",
  "allOf": [{}],
  "definitions": {{
{}
  }}
}}
)",
                     schema_of("graph"), fmt::join(definitions, ",\n"));
}

}  // namespace graphrun
