// These tables list the keys of a JSON graph's objects, for both the reader's checks and the JSON Schema.
#pragma once

#include <array>
#include <string_view>

namespace graphrun {

struct JsonKey {
  std::string_view name;
  /// The kind is a JSON type or a definition in the schema. A leading "[]" means a list of that kind.
  std::string_view kind;
  std::string_view meaning;
  bool required = false;
};

inline constexpr auto graph_keys = std::to_array<JsonKey>({
    {"graphrun", "integer", "The version of this format."},
    {"name", "string", "The graph's name in reports."},
    {"opset", "integer", "The ONNX opset whose definitions the operators follow."},
    {"inputs", "[]input", "Values that the caller gives."},
    {"strict_symbols", "boolean", "false lets given data settle each symbolic dimension, as in ONNX."},
    {"variables", "[]variable", "Values that last from one step to the next."},
    {"constants", "[]constant", "Values that never change, such as weights."},
    {"nodes", "[]node", "The operations.", true},
    {"outputs", "[]string", "The names of the values that a step returns.", true},
    {"output_types", "[]output_type", "The types of the outputs, for conversion to ONNX."},
});

inline constexpr auto subgraph_keys = std::to_array<JsonKey>({
    {"inputs", "[]string", "The names of its parameters."},
    {"constants", "[]constant", "Values that never change, such as weights."},
    {"nodes", "[]node", "The operations. They can use the names of the graphs around them.", true},
    {"outputs", "[]string", "The names of its results.", true},
});

inline constexpr auto input_keys = std::to_array<JsonKey>({
    {"name", "string", "The input's name.", true},
    {"dtype", "dtype", "The type of its elements; by default that of `default`, else float32."},
    {"shape", "[]dimension", "Sizes and symbols."},
    {"default", "value", "Used when the caller gives no value."},
});

inline constexpr auto output_type_keys = std::to_array<JsonKey>({
    {"name", "string", "The output's name.", true},
    {"dtype", "dtype", "The type of its elements."},
    {"shape", "[]dimension", "Sizes and symbols."},
});

inline constexpr auto variable_keys = std::to_array<JsonKey>({
    {"name", "string", "As a node's input, it reads the current value.", true},
    {"value", "value", "The first value, and with it the type and shape.", true},
    {"device", "device", "Where the variable lives."},
});

inline constexpr auto constant_keys = std::to_array<JsonKey>({
    {"name", "string", "The constant's name.", true},
    {"value", "value", "A tensor or a literal.", true},
});

inline constexpr auto node_keys = std::to_array<JsonKey>({
    {"name", "string", "Unique in its graph. NAME is the first result, and NAME:K is result K.", true},
    {"op", "operator", "The operator.", true},
    {"inputs", "[]operand", "Names of values, literals, and null for an input that is left out."},
    {"attrs", "object", "The operator's attributes, by name."},
    {"device", "device", "A pin. Without one the placer decides."},
    {"after", "[]string", "Nodes that must finish before this one starts."},
    {"outputs", "[]result", "Further names for the results, in order; null skips one."},
    {"expensive", "boolean", "true makes the node a task of its own; false runs it inline."},
    {"opset", "integer", "The opset of this node, if it is not the graph's."},
});

inline constexpr auto tensor_keys = std::to_array<JsonKey>({
    {"dtype", "dtype", "The type of the elements."},
    {"shape", "[]integer", "The size of each dimension."},
    {"data", "literal", "The elements, flat or nested."},
    {"fill", "literal", "The value of every element."},
    {"random", "distribution", "Draws the elements: normal, or uniform from 0 up to 1."},
    {"scale", "number", "Multiplies random elements."},
    {"seed", "integer", "Of random elements; by default it comes from the name."},
    {"file", "string", "A .safetensors, .npz or .npy file, relative to this one."},
    {"key", "string", "Which tensor of that file."},
});

}  // namespace graphrun
