#include "core/model/functions.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/base/text.h"

namespace graphrun {
namespace {

// A few small functions that call each other twice can ask for any number of nodes.
constexpr int64_t most_inlined_nodes = int64_t{1} << 20U;
constexpr int deepest_nesting = 128;

class Names {
 public:
  void take(const std::string& name) { taken_.insert(name); }

  std::string fresh(std::string name) {
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
};

const Attribute* find_attribute(const std::vector<Attribute>& attributes, const std::string& name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

/// Turns a copy of a function's body into the nodes of one call.
class Instance {
 public:
  Instance(const ModelFunction& function, const ModelNode& call, int model_opset, Names& values)
      : function_(function),
        call_(call),
        opset_(function.opset != model_opset ? function.opset : 0),
        values_(values) {}

  ModelGraph make() {
    ModelGraph body = function_.body;
    check_count(call_.inputs.size(), body.parameters.size(), "input");
    check_count(call_.outputs.size(), body.outputs.size(), "output");
    for (size_t k = 0; k < body.parameters.size(); ++k) {
      const auto* given = k < call_.inputs.size() ? std::get_if<std::string>(&call_.inputs[k]) : nullptr;
      names_[body.parameters[k]] = given != nullptr ? *given : "";
    }
    std::vector<ModelNode> copies;
    for (size_t k = 0; k < call_.outputs.size(); ++k) {
      if (call_.outputs[k].empty()) continue;
      // An output that is also an input, or another output, has its name already.
      const auto [entry, is_new] = names_.emplace(body.outputs[k], call_.outputs[k]);
      if (is_new) continue;
      copies.push_back({.name = body.outputs[k],
                        .op = "Identity",
                        .inputs = {entry->second},
                        .outputs = {call_.outputs[k]}});
    }
    adapt(body);
    std::ranges::move(copies, std::back_inserter(body.nodes));
    return body;
  }

 private:
  void check_count(size_t given, size_t most, std::string_view noun) const {
    if (given <= most) return;
    refuse("node {} has {}, but the function {} has {}", quote(call_.name),
           count_of(static_cast<int64_t>(given), noun), quote(call_.op), most);
  }

  void rename(std::string& name) {
    if (name.empty()) return;
    const auto [entry, is_new] = names_.try_emplace(name);
    if (is_new) entry->second = values_.fresh(call_.name + '/' + name);
    name = entry->second;
  }

  void adapt(ModelGraph& graph) {
    for (std::string& name : graph.parameters) rename(name);
    for (NamedTensor& constant : graph.constants) rename(constant.name);
    for (ModelNode& node : graph.nodes) adapt(node);
    for (std::string& name : graph.outputs) rename(name);
  }

  void adapt(ModelNode& node) {
    if (node.opset == 0) node.opset = opset_;
    for (ModelOperand& operand : node.inputs) {
      auto* name = std::get_if<std::string>(&operand);
      if (name == nullptr) continue;
      rename(*name);
      if (name->empty()) operand = {};
    }
    for (std::string& name : node.outputs) rename(name);
    // A subgraph that the call passes in speaks of the caller's names, so it comes after the renaming.
    for_each_subgraph(node, [&](ModelGraph& graph) { adapt(graph); });
    for (const AttributeReference& reference : std::exchange(node.references, {})) {
      const Attribute* given = find_attribute(call_.attributes, reference.source);
      if (given == nullptr) given = find_attribute(function_.defaults, reference.source);
      if (given != nullptr) node.attributes.push_back({reference.name, given->value});
    }
  }

  const ModelFunction& function_;
  const ModelNode& call_;
  int opset_;
  Names& values_;
  std::unordered_map<std::string, std::string> names_;  ///< Empty for an input that is left out.
};

class Inliner {
 public:
  Inliner(const Model& model, const FunctionSource& find) : opset_(model.opset), find_(find) {
    for (const ModelInput& input : model.inputs) values_.take(input.name);
    take_names(model.graph);
  }

  void expand(ModelGraph& graph, int depth) {
    if (depth > deepest_nesting)
      refuse("functions and subgraphs are nested more than {} deep", deepest_nesting);
    inlined_ += active_.empty() ? 0 : std::ssize(graph.nodes);
    if (inlined_ > most_inlined_nodes)
      refuse("its functions expand to over {}", count_of(most_inlined_nodes, "node"));
    for (ModelNode& node : std::exchange(graph.nodes, {})) {
      for_each_subgraph(node, [&](ModelGraph& inner) { expand(inner, depth + 1); });
      const ModelFunction* function = find_(node.op);
      if (function == nullptr) {
        graph.nodes.push_back(std::move(node));
        continue;
      }
      ModelGraph body = call(*function, node, depth);
      std::ranges::move(body.constants, std::back_inserter(graph.constants));
      std::ranges::move(body.nodes, std::back_inserter(graph.nodes));
    }
  }

 private:
  void take_names(const ModelGraph& graph) {
    for (const std::string& name : graph.parameters) values_.take(name);
    for (const NamedTensor& constant : graph.constants) values_.take(constant.name);
    for (const ModelNode& node : graph.nodes) {
      nodes_.take(node.name);
      for (const std::string& name : node.outputs) values_.take(name);
      for_each_subgraph(node, [&](const ModelGraph& inner) { take_names(inner); });
    }
  }

  ModelGraph call(const ModelFunction& function, const ModelNode& node, int depth) {
    if (std::ranges::count(active_, &function) > 0)
      refuse("node {}: the function {} calls itself, which ONNX forbids", quote(node.name), quote(node.op));
    ModelGraph body = Instance(function, node, opset_, values_).make();
    for (ModelNode& inner : body.nodes) inner.name = nodes_.fresh(node.name + '/' + inner.name);
    active_.push_back(&function);
    expand(body, depth + 1);
    active_.pop_back();
    return body;
  }

  int opset_;
  const FunctionSource& find_;
  Names nodes_;
  Names values_;
  std::vector<const ModelFunction*> active_;
  int64_t inlined_ = 0;
};

}  // namespace

void inline_functions(Model& model, const FunctionSource& find) {
  Inliner(model, find).expand(model.graph, 0);
}

}  // namespace graphrun
