#include "cli/reports/node_outcomes.h"

#include <algorithm>

namespace graphrun::cli {
namespace {

void note(IdVector<OriginId, Fate>& fates, const Graph& graph, const Node& node) {
  if (node.is<Send, Recv>()) return;
  const bool runs = does_work(graph, node);
  for (const OriginId id : node.origins()) {
    Fate& fate = fates[id];
    if (!fate.device || (runs && !fate.has_kernel)) fate.device = node.device;
    fate.has_kernel |= runs;
    fate.varies |= node.outputs.empty() || constant_behind(graph, node.outputs[0]) == nullptr;
    if (!node.covers.empty()) fate.cluster = node.origin;
  }
}

}  // namespace

bool does_work(const Graph& graph, const Node& node) {
  return node.is<If, Loop>() || (has_kernel(graph, node) && !node.is<Write>());
}

IdVector<OriginId, Fate> fates_of(const Plan& plan, const DecisionLog& log) {
  IdVector<OriginId, Fate> fates(plan.program.origins.size());
  for_each_graph(plan.program, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) note(fates, graph, node);
  });
  for (const Decision& decision : log.decisions()) {
    // A node that became several primitives may have had the same thing decided about each.
    std::vector<const Decision*>& own = fates[decision.node].decisions;
    if (std::ranges::count(own, decision.detail, &Decision::detail) == 0) own.push_back(&decision);
  }
  return fates;
}

}  // namespace graphrun::cli
