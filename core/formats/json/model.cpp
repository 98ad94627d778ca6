// Reads the JSON graph format, which docs/reference/format.md describes.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/formats/json/values.h"
#include "core/formats/model_readers.h"

namespace graphrun {
namespace {

/// A scope holds the prefixes of the names in a subgraph.
struct Scope {
  std::string shown;  ///< Messages show this one, such as "loop/".
  std::string seed;   ///< This one, such as "loop/body/0/", gives each branch its own random tensors.
};

const auto as_names = list_of(as_name);

/// Returns the name of a node, input or variable that may be malformed, or its position if it has no name.
std::string label_of(const Json& json, std::string_view list, size_t index) {
  const Json* field = json.find("name");
  const auto* name = field != nullptr ? field->get_if<std::string>() : nullptr;
  return name != nullptr && !name->empty() ? *name : fmt::format("{}[{}]", list, index);
}

std::string as_string_or_null(const Json& json) { return json.is_null() ? std::string() : as_string(json); }

int as_opset(const Json& json) { return checked_opset(as_integer(json)); }

ModelOperand as_operand(const Json& json) {
  if (json.is_null()) return {};
  if (const auto* name = json.get_if<std::string>()) return name->empty() ? ModelOperand() : *name;
  if (json.get_if<Json::Object>() != nullptr) {
    json.refuse_as("a name or a literal (a tensor goes in a Constant node)");
  }
  return as_literal(json);
}

std::vector<ModelDim> as_dims(const Json& json, std::string_view input, bool strict_symbols) {
  std::vector<ModelDim> dims;
  for_each_item(json, [&](const Json& item) {
    const bool number = item.get_if<Number>() != nullptr;
    const std::string text = number ? fmt::to_string(as_integer(item)) : as_string_or_null(item);
    dims.push_back(number || strict_symbols ? input_dim(text, input, dims.size())
                                            : input_symbol(text, input, dims.size()));
  });
  return dims;
}

/// Returns the first item in `json` that is not a list. It returns null for a number, or if there is none.
const Json* first_leaf(const Json& json) {
  const auto* list = json.get_if<Json::List>();
  if (list == nullptr) return json.get_if<Number>() != nullptr ? nullptr : &json;
  return list->numbers.empty() && !list->rest.empty() ? first_leaf(list->rest[0]) : nullptr;
}

AttributeValue as_strings(const Json& json) {
  const auto* list = json.get_if<Json::List>();
  if (list == nullptr) return as_string(json);
  const auto is_list = [](const Json& item) { return item.get_if<Json::List>() != nullptr; };
  if (std::ranges::any_of(list->rest, is_list)) return list_of(list_of(as_string))(json);
  return list_of(as_string)(json);
}

bool is_subgraph(const Json& json) {
  return json.find("nodes") != nullptr || json.find("inputs") != nullptr || json.find("outputs") != nullptr;
}

void check_version(const Json& root) {
  const int64_t version = optional_field(root, "graphrun", as_integer).value_or(graph_format_version);
  if (version > graph_format_version) {
    refuse("it is in graph format {}, and this graphrun reads up to {}; use a newer release", version,
           graph_format_version);
  }
  if (version < 1) refuse("{} is not a version of the graph format; the first is 1", version);
}

class JsonReader {
 public:
  JsonReader(WeightFiles& weights, Problems& problems) : weights_(weights), problems_(problems) {}

  Model read(const Json& root) {
    if (root.get_if<Json::Object>() == nullptr) root.refuse_as(R"(a graph, with "nodes" and "outputs")");
    check_version(root);
    Model model;
    read_header(root, model);
    read_each(root, "inputs", "input", model.graph,
              [&](const Json& json) { model.inputs.push_back(input(json)); });
    read_each(root, "variables", "variable", model.graph,
              [&](const Json& json) { model.variables.push_back(variable(json)); });
    attempt(problems_, {}, [&] { read_body(root, {}, model.graph); });
    const auto as_output_type = [&](const Json& json) {
      check_keys(json, output_type_keys);
      return input(json);
    };
    attempt(problems_, {},
            [&] { model.output_types = field_or_empty(root, "output_types", list_of(as_output_type)); });
    return model;
  }

 private:
  void read_header(const Json& root, Model& model) {
    for (const Json::Member& member : as_object(root))
      attempt(problems_, {}, [&] { check_key(member, graph_keys); });
    attempt(problems_, {}, [&] { model.name = field_or_empty(root, "name", as_string); });
    attempt(problems_, {},
            [&] { model.opset = optional_field(root, "opset", as_opset).value_or(model.opset); });
    attempt(problems_, {},
            [&] { strict_symbols_ = optional_field(root, "strict_symbols", as_bool).value_or(true); });
    model.strict_symbols = strict_symbols_;
  }

  /// Reads the inputs, the variables or the constants. One that is faulty leaves a stand-in in `graph`.
  template <typename Read>
  void read_each(const Json& root, std::string_view key, std::string_view kind, ModelGraph& graph,
                 Read read) {
    const Json* list = root.find(key);
    if (list == nullptr) return;
    size_t index = 0;
    for_each_item(*list, [&](const Json& json) {
      const std::string name = label_of(json, key, index++);
      if (attempt(problems_, {kind, name, json.line}, [&] { read(json); })) return;
      graph.nodes.push_back(faulty_node(name, {}, json.line));
    });
  }

  ModelInput input(const Json& json) {
    check_keys(json, input_keys);
    ModelInput result{required_field(json, "name", as_name)};
    const TensorContext context{weights_, result.name, optional_field(json, "dtype", as_dtype)};
    result.shape = optional_field(
        json, "shape", [&](const Json& dims) { return as_dims(dims, result.name, strict_symbols_); });
    result.default_value =
        field_or_empty(json, "default", [&](const Json& value) { return as_tensor(value, context); });
    result.dtype = context.dtype.value_or(result.default_value ? result.default_value.dtype() : result.dtype);
    return result;
  }

  ModelVariable variable(const Json& json) {
    check_keys(json, variable_keys);
    const std::string name = required_field(json, "name", as_name);
    const auto as_initial = [&](const Json& value) { return as_tensor(value, {weights_, name}); };
    return {name, required_field(json, "value", as_initial), field_or_empty(json, "device", as_string)};
  }

  NamedTensor constant(const Json& json, const Scope& scope) {
    check_keys(json, constant_keys);
    const std::string name = required_field(json, "name", as_name);
    const auto as_elements = [&](const Json& value) {
      return as_tensor(value, {weights_, scope.seed + name});
    };
    return {name, required_field(json, "value", as_elements)};
  }

  void read_body(const Json& json, const Scope& scope, ModelGraph& graph) {
    read_each(json, "constants", "constant", graph,
              [&](const Json& item) { graph.constants.push_back(constant(item, scope)); });
    const Json* nodes = json.find("nodes");
    if (nodes == nullptr) refuse("\"nodes\" is missing");
    if (const auto* list = nodes->get_if<Json::List>()) graph.nodes.reserve(list->size());
    size_t index = 0;
    for_each_item(*nodes, [&](const Json& item) { graph.nodes.push_back(node(item, scope, index++)); });
    graph.outputs = required_field(json, "outputs", as_names);
  }

  ModelNode node(const Json& json, const Scope& scope, size_t index) {
    ModelNode result{.name = label_of(json, "nodes", index), .line = json.line};
    const bool sound = attempt(problems_, {"node", scope.shown + result.name, json.line}, [&] {
      result.outputs = field_or_empty(json, "outputs", list_of(as_string_or_null));
      check_keys(json, node_keys);
      result.name = required_field(json, "name", as_name);
      result.op = required_field(json, "op", as_name);
      result.inputs = field_or_empty(json, "inputs", list_of(as_operand));
      result.after = field_or_empty(json, "after", as_names);
      result.device = field_or_empty(json, "device", as_string);
      result.expensive = optional_field(json, "expensive", as_bool);
      result.opset = optional_field(json, "opset", as_opset).value_or(0);
      if (const Json* attrs = json.find("attrs")) read_attributes(*attrs, scope, result);
    });
    if (!sound) return faulty_node(result.name, result.outputs, json.line);
    return result;
  }

  void read_attributes(const Json& json, const Scope& scope, ModelNode& node) {
    if (json.get_if<Json::Object>() == nullptr) json.refuse_as("an object for \"attrs\"");
    for (const Json::Member& member : as_object(json)) {
      if (member.value.is_null()) continue;
      inside({"attribute", member.key, member.value.line},
             [&] { node.attributes.push_back({member.key, attribute(member, scope, node.name)}); });
    }
  }

  AttributeValue attribute(const Json::Member& member, const Scope& scope, const std::string& node) {
    const auto& [key, json] = member;
    const Json* leaf = first_leaf(json);
    if (leaf == nullptr) return as_literal(json);
    const std::string seed = scope.seed + node;
    if (key == "value") {  // Here a string can only be "nan" or an infinity.
      return std::visit([](auto&& value) { return AttributeValue(std::forward<decltype(value)>(value)); },
                        as_value(json, {weights_, seed}));
    }
    if (leaf->get_if<Json::Object>() == nullptr) return as_strings(json);
    if (leaf == &json && !is_subgraph(json)) return as_tensor(json, {weights_, seed + '/' + key});
    std::vector<ModelGraph> graphs;
    for_each_item(json, [&](const Json& item) {
      graphs.push_back(
          subgraph(item, {scope.shown + node + '/', fmt::format("{}/{}/{}/", seed, key, graphs.size())}));
    });
    return graphs;
  }

  ModelGraph subgraph(const Json& json, const Scope& scope) {
    check_path(scope.seed);
    check_keys(json, subgraph_keys);
    ModelGraph graph{field_or_empty(json, "inputs", as_names)};
    read_body(json, scope, graph);
    return graph;
  }

  WeightFiles& weights_;
  Problems& problems_;
  bool strict_symbols_ = true;
};

}  // namespace

Model read_json_model(std::string_view text, WeightFiles& weights, Problems& problems) {
  return JsonReader(weights, problems).read(parse_json(text));
}

}  // namespace graphrun
