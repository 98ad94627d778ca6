// Writes a model as a JSON graph that people can read and edit.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <optional>
#include <unordered_set>

#include "core/base/overloaded.h"
#include "core/base/text.h"
#include "core/formats/json/values.h"
#include "core/formats/model_readers.h"
#include "core/formats/model_writers.h"
#include "core/formats/safetensors/safetensors.h"

namespace graphrun {
namespace {

/// This is enough for any shape, list of axes or list of pads.
constexpr int64_t most_listed_elements = 16;

template <typename Items, typename Write>
Strings each(const Items& items, const Write& write) {
  Strings texts;
  for (const auto& item : items) texts.push_back(write(item));
  return texts;
}

std::string list(const Strings& items) { return fmt::format("[{}]", fmt::join(items, ", ")); }
std::string strings(const Strings& texts) { return list(each(texts, json_string)); }
std::string name_or_null(const std::string& name) { return name.empty() ? "null" : json_string(name); }

/// Puts the items between the brackets, one on each line.
std::string lines(std::string_view brackets, const Strings& items, int depth) {
  if (items.empty()) return std::string(brackets);
  const std::string margin = '\n' + std::string(2 * static_cast<size_t>(depth), ' ');
  return fmt::format("{}{}  {}{}{}", brackets[0], margin, fmt::join(items, ',' + margin + "  "), margin,
                     brackets[1]);
}

struct Object {
  Strings members;

  Object& add(std::string_view key, std::string_view text) {
    members.push_back(fmt::format("{}: {}", json_string(key), text));
    return *this;
  }

  std::string line() const { return fmt::format("{{{}}}", fmt::join(members, ", ")); }
};

/// Writes NaN and the infinities bare, since a string in this place would be read as a name.
std::string number_text(const Number& number) {
  std::string text = std::visit([](auto x) { return fmt::to_string(x); }, number);
  const auto* real = std::get_if<double>(&number);
  if (real == nullptr) return text;
  if (std::isnan(*real)) return "NaN";
  if (std::isinf(*real)) return *real > 0 ? "Infinity" : "-Infinity";
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string literal_text(std::span<const int64_t> shape, std::span<const Number> numbers) {
  if (shape.empty()) return number_text(numbers[0]);
  Strings rows;
  for (int64_t row = 0; row < shape[0]; ++row)
    rows.push_back(literal_text(
        shape.subspan(1),
        numbers.subspan(row * (std::ssize(numbers) / shape[0])).first(std::ssize(numbers) / shape[0])));
  return list(rows);
}

std::string literal_text(const Literal& literal) { return literal_text(literal.shape, literal.numbers); }

std::string operand_text(const ModelOperand& operand) {
  return match(
      operand, [](std::monostate) { return std::string("null"); },
      [](const std::string& name) { return json_string(name); },
      [](const Literal& literal) { return literal_text(literal); });
}

class JsonWriter {
 public:
  explicit JsonWriter(std::string weights_file) : weights_file_(std::move(weights_file)) {}

  std::string text(const Model& model) {
    Object root;
    root.add("graphrun", fmt::to_string(graph_format_version)).add("name", json_string(model.name));
    root.add("opset", fmt::to_string(model.opset));
    if (!model.strict_symbols) root.add("strict_symbols", "false");
    const auto declared = [&](const ModelInput& value) { return declaration(value); };
    root.add("inputs", lines("[]", each(model.inputs, declared), 1));
    if (!model.variables.empty())
      root.add("variables", lines("[]", each(model.variables, [&](auto& v) { return variable(v); }), 1));
    add_body(root, model.graph, 1);
    if (!model.output_types.empty())
      root.add("output_types", lines("[]", each(model.output_types, declared), 1));
    return lines("{}", root.members, 0) + '\n';
  }

  const NamedTensors& weights() const { return weights_; }

 private:
  std::string declaration(const ModelInput& value) {
    Object object;
    object.add("name", json_string(value.name)).add("dtype", json_string(name_of(value.dtype)));
    Strings dims;
    for (size_t axis = 0; value.shape && axis < value.shape->size(); ++axis) {
      const ModelDim& dim = (*value.shape)[axis];
      const auto* symbol = std::get_if<std::string>(&dim);
      dims.push_back(symbol == nullptr                        ? fmt::to_string(std::get<int64_t>(dim))
                     : dim == input_dim("", value.name, axis) ? "null"
                                                              : json_string(*symbol));
    }
    if (value.shape) object.add("shape", list(dims));
    if (value.default_value) object.add("default", tensor(value.default_value, value.name));
    return object.line();
  }

  std::string variable(const ModelVariable& variable) {
    Object object;
    object.add("name", json_string(variable.name));
    if (!variable.device.empty()) object.add("device", json_string(variable.device));
    return object.add("value", tensor(variable.value, variable.name)).line();
  }

  /// The constants come last, because people look for the nodes first.
  void add_body(Object& object, const ModelGraph& graph, int depth) {
    const auto node_line = [&](const ModelNode& entry) {
      return within("node " + quote(entry.name), [&] { return node(entry, depth + 1); });
    };
    const auto constant_line = [&](const NamedTensor& entry) {
      return Object()
          .add("name", json_string(entry.name))
          .add("value", tensor(entry.tensor, entry.name))
          .line();
    };
    object.add("nodes", lines("[]", each(graph.nodes, node_line), depth));
    if (!graph.constants.empty())
      object.add("constants", lines("[]", each(graph.constants, constant_line), depth));
    object.add("outputs", strings(graph.outputs));
  }

  std::string node(const ModelNode& node, int depth) {
    Object object;
    object.add("name", json_string(node.name)).add("op", json_string(node.op));
    if (!node.device.empty()) object.add("device", json_string(node.device));
    if (!node.inputs.empty()) object.add("inputs", list(each(node.inputs, operand_text)));
    if (!node.outputs.empty() && node.outputs != Strings{node.name})
      object.add("outputs", list(each(node.outputs, name_or_null)));
    if (!node.after.empty()) object.add("after", strings(node.after));
    if (node.expensive) object.add("expensive", fmt::to_string(*node.expensive));
    if (node.opset != 0) object.add("opset", fmt::to_string(node.opset));
    Object attributes;
    for (const Attribute& entry : node.attributes)
      attributes.add(entry.name, attribute(entry.value, node, depth));
    if (!node.attributes.empty()) object.add("attrs", attributes.line());
    return object.line();
  }

  std::string attribute(const AttributeValue& value, const ModelNode& node, int depth) {
    return match(
        value, [](const Literal& literal) { return literal_text(literal); },
        [](const std::string& text) { return json_string(text); },
        [](const Strings& texts) { return strings(texts); },
        [](const std::vector<Strings>& rows) { return list(each(rows, strings)); },
        [&](const Tensor& elements) { return tensor(elements, node.name); },
        [&](const std::vector<ModelGraph>& graphs) {
          const Strings texts = each(graphs, [&](const ModelGraph& graph) { return subgraph(graph, depth); });
          return texts.size() == 1 ? texts[0] : list(texts);
        });
  }

  std::string subgraph(const ModelGraph& graph, int depth) {
    Object object;
    if (!graph.parameters.empty()) object.add("inputs", strings(graph.parameters));
    add_body(object, graph, depth + 1);
    return lines("{}", object.members, depth);
  }

  std::string tensor(const Tensor& value, const std::string& owner) {
    Object object;
    object.add("dtype", json_string(name_of(value.dtype())));
    object.add("shape", list(each(value.shape(), [](int64_t size) { return fmt::to_string(size); })));
    if (value.count() <= most_listed_elements) {
      Strings elements;
      for (int64_t i = 0; i < value.count(); ++i) elements.push_back(json_element(value, i));
      return object.add("data", list(elements)).line();
    }
    std::string key = owner;
    while (!keys_.insert(key).second) key = fmt::format("{}_{}", key, keys_.size());
    weights_.push_back({key, value});
    return object.add("file", json_string(weights_file_)).add("key", json_string(key)).line();
  }

  std::string weights_file_;
  NamedTensors weights_;
  std::unordered_set<std::string> keys_ = {std::string(safetensors_metadata_key)};
};

}  // namespace

WrittenModel write_json_model(const Model& model, const std::filesystem::path& path) {
  // The name avoids STEM.safetensors, which beside a downloaded model.onnx is its PyTorch checkpoint.
  const auto weights_path = json_weights_path(path);
  JsonWriter writer(weights_path.filename().string());
  AtomicFile file(path);
  file.write(within(model.file, [&] { return writer.text(model); }));
  WrittenModel written{{path}};
  if (!writer.weights().empty()) {
    protect_unrelated_weights(path, weights_path);
    AtomicFile weights(weights_path);
    write_safetensors(weights, writer.weights());
    weights.commit();
    written.files.push_back(weights_path);
  }
  file.commit();
  return written;
}

}  // namespace graphrun
