#include "core/formats/opsets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace graphrun {
namespace {

struct Domain {
  std::string_view name;
  int newest;
};

constexpr auto domains = std::to_array<Domain>({
    {"", newest_opset},
    {"ai.onnx.ml", 5},
    {"ai.onnx.preview", 1},
    {"ai.onnx.preview.training", 1},
    {"ai.onnx.training", 1},
});

void limit(Model& model, int& opset) {
  if (opset <= newest_opset) return;
  note_opset(model, "", opset);
  opset = newest_opset;
}

void limit_nodes(Model& model, ModelGraph& graph) {
  for (ModelNode& node : graph.nodes) {
    limit(model, node.opset);
    for_each_subgraph(node, [&](ModelGraph& inner) { limit_nodes(model, inner); });
  }
}

}  // namespace

void note_opset(Model& model, std::string_view domain, int64_t version) {
  const auto* known = std::ranges::find(domains, domain, &Domain::name);
  if (known == domains.end() || version <= known->newest) return;
  model.newer_opset = fmt::format("it uses opset {}{}{}, but the newest that this graphrun knows is {}",
                                  version, domain.empty() ? "" : " of ", domain, known->newest);
}

void limit_opsets(Model& model) {
  limit_nodes(model, model.graph);
  limit(model, model.opset);
}

}  // namespace graphrun
