#include "core/model/batched_scan.h"

#include <fmt/format.h>

#include <utility>

#include "core/base/text.h"
#include "core/model/structural.h"

namespace graphrun {
namespace {

constexpr int first_plain_opset = 9;
constexpr int written_opset = 18;  ///< The nodes made here have this opset.

Literal scalar(int64_t number) { return {{}, {number}}; }
Literal list_of(int64_t number) { return {{1}, {number}}; }

/// Builds the body of the Scan over the batch.
class RowBuilder {
 public:
  explicit RowBuilder(const ModelNode& scan) : prefix_(scan.name + '/') {}

  /// `row` is the batched Scan, whose first input, the lengths, has become its last or is gone.
  ModelGraph make(ModelNode row, size_t scanned, bool has_lengths) {
    for (size_t k = 0; k < row.inputs.size(); ++k) graph_.parameters.push_back(name("input", k));
    row.inputs.assign(graph_.parameters.begin(), graph_.parameters.end() - (has_lengths ? 1 : 0));
    row.outputs.resize(graph_attribute(row, "body").outputs.size());
    for (size_t k = 0; k < row.outputs.size(); ++k) row.outputs[k] = name("output", k);
    for (Attribute& attribute : row.attributes) {
      if (attribute.name == "directions") attribute.name = "scan_input_directions";
    }
    row.name = "row";
    graph_.outputs = row.outputs;
    if (has_lengths) shorten(row, row.inputs.size() - scanned);
    graph_.nodes.push_back(std::move(row));
    return std::move(graph_);
  }

 private:
  std::string name(std::string_view kind, size_t index) const {
    return fmt::format("{}{}_{}", prefix_, kind, index);
  }

  std::string add(std::string op, std::vector<ModelOperand> inputs, std::vector<Attribute> attributes = {}) {
    const std::string result = name(op, graph_.nodes.size());
    graph_.nodes.push_back({.name = result.substr(prefix_.size()),
                            .op = std::move(op),
                            .inputs = std::move(inputs),
                            .attributes = std::move(attributes),
                            .outputs = {result},
                            .opset = written_opset});
    return graph_.nodes.back().outputs[0];
  }

  /// Cuts the sequences to the row's length, and pads the stacked results with zeros to the full length.
  void shorten(ModelNode& row, size_t states) {
    const std::string steps = add("Range", {scalar(0), graph_.parameters.back(), scalar(1)});
    const std::string longest = add("Shape", {row.inputs[states]}, {{"end", scalar(1)}});
    const std::string missing = add("Sub", {longest, add("Shape", {steps})});
    const std::string pads = add("Concat", {list_of(0), missing}, {{"axis", scalar(0)}});
    for (size_t k = states; k < row.inputs.size(); ++k) row.inputs[k] = add("Gather", {row.inputs[k], steps});
    for (size_t k = states; k < row.outputs.size(); ++k)
      graph_.outputs[k] = add("Pad", {row.outputs[k], pads, ModelOperand(), list_of(0)});
  }

  std::string prefix_;
  ModelGraph graph_;
};

void unbatch(ModelNode& scan) {
  const int64_t scanned = scan_setting(scan, "num_scan_inputs", 0);
  if (scanned < 1 || scanned >= std::ssize(scan.inputs))
    refuse("at opset 8, num_scan_inputs must count some of the inputs after the first, the lengths");
  const ModelOperand lengths = scan.inputs[0];
  const bool has_lengths = !std::holds_alternative<std::monostate>(lengths);
  scan.inputs.erase(scan.inputs.begin());
  if (has_lengths) scan.inputs.push_back(lengths);
  scan.opset = written_opset;
  ModelNode row{
      .op = scan.op, .inputs = scan.inputs, .attributes = std::move(scan.attributes), .opset = scan.opset};
  scan.attributes = {{"num_scan_inputs", scalar(std::ssize(scan.inputs))},
                     {"body", std::vector{RowBuilder(scan).make(std::move(row), scanned, has_lengths)}}};
}

void unbatch_all(const Model& model, ModelGraph& graph) {
  for (ModelNode& node : graph.nodes) {
    for_each_subgraph(node, [&](ModelGraph& inner) { unbatch_all(model, inner); });
    if (model.opset_of(node) >= first_plain_opset || node.op != "Scan") continue;
    within(fmt::format("{}: node {} (Scan)", model.file, quote(node.name)), [&] { unbatch(node); });
  }
}

}  // namespace

Model without_batched_scans(Model model) {
  unbatch_all(model, model.graph);
  return model;
}

}  // namespace graphrun
