#include "core/passes/replica_equality.h"

#include <algorithm>
#include <map>

#include "core/base/hash.h"
#include "core/ir/printer.h"

namespace graphrun {
namespace {

/// Gives equal primitives the same number, and unequal ones different numbers.
class PrimitiveNumbers {
 public:
  /// The primitive must outlive this object.
  uint64_t of(const Primitive& primitive) {
    const auto* constant = std::get_if<Constant>(&primitive);
    const auto bytes = constant != nullptr ? constant->value.raw() : std::span<const std::byte>();
    const uint64_t hash = hash_mix(hash_text(to_string(primitive)),
                                   hash_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    std::vector<const Primitive*>& alike = seen_[hash];
    const auto found =
        std::ranges::find_if(alike, [&](const Primitive* other) { return *other == primitive; });
    const auto position = static_cast<size_t>(found - alike.begin());
    if (position == alike.size()) alike.push_back(&primitive);
    return hash_mix(hash, position);
  }

 private:
  std::map<uint64_t, std::vector<const Primitive*>> seen_;
};

void withdraw_guesses(const Program& program, const Graph& graph, std::set<VariableId>& unequal) {
  const auto sets_a_copy = [&](const Node& node) {
    return node.is<Write>() && first_copy_of(program, accessed_by(node));
  };
  if (std::ranges::none_of(graph.nodes, sets_a_copy)) return;
  const IdVector<ValueId, uint64_t> fingerprints = take_fingerprints(program, graph, unequal);
  std::map<VariableId, std::vector<uint64_t>> written;
  std::set<VariableId> variables;
  for (const Node& node : graph.nodes) {
    if (!sets_a_copy(node)) continue;
    written[accessed_by(node)].push_back(fingerprints[node.inputs[0]]);
    variables.insert(first_copy_of(program, accessed_by(node)));
  }
  for (const VariableId first : variables) {
    for (int replica = 1; replica < copy_count(program, first); ++replica) {
      if (written[first] != written[copy_of(first, replica)]) unequal.insert(first);
    }
  }
}

}  // namespace

VariableId first_copy_of(const Program& program, VariableId variable) {
  const int replica = program.origins[program.variables[variable].origin].replica;
  return program.variables[variable].internal || replica < 0 ? VariableId()
                                                             : VariableId(variable.index() - replica);
}

int copy_count(const Program& program, VariableId first_copy) {
  int count = 1;
  while (copy_of(first_copy, count).index() < program.variables.size() &&
         first_copy_of(program, copy_of(first_copy, count)) == first_copy)
    ++count;
  return count;
}

std::set<VariableId> find_unequal_variables(const Program& program) {
  std::set<VariableId> unequal;
  for (size_t known = SIZE_MAX; known != unequal.size();) {
    known = unequal.size();
    for_each_graph(program, [&](const Graph& graph) { withdraw_guesses(program, graph, unequal); });
  }
  return unequal;
}

IdVector<ValueId, uint64_t> take_fingerprints(const Program& program, const Graph& graph,
                                              const std::set<VariableId>& unequal) {
  IdVector<ValueId, uint64_t> fingerprints(graph.values.size());
  std::map<VariableId, uint64_t> versions;
  PrimitiveNumbers numbers;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    const VariableId variable = accessed_by(node);
    if (node.is<Write>()) ++versions[variable];
    uint64_t hash = numbers.of(node.primitive);
    if (node.is<Read>()) {
      const VariableId first = first_copy_of(program, variable);
      hash = first && !unequal.contains(first) ? hash_mix(first.index() + 1, versions[variable])
                                               : hash_mix(0, id.index());
    }
    for (const ValueId input : node.inputs) hash = hash_mix(hash, fingerprints[input]);
    for (size_t k = 0; k < node.outputs.size(); ++k) fingerprints[node.outputs[k]] = hash_mix(hash, k);
  }
  return fingerprints;
}

}  // namespace graphrun
