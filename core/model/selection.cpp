#include "core/model/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "core/base/text.h"
#include "core/model/scope.h"
#include "core/model/structural.h"

namespace graphrun {
namespace {

/// Replicas after the first are told apart as NAME#1, NAME#2...
std::string with_replica(std::string name, const Item& item) {
  return item.replica > 0 ? fmt::format("{}#{}", name, item.replica) : name;
}

/// Returns the main graph's nodes, each with its first result.
std::vector<NamedUse> nodes_of(const Outline& outline) {
  std::vector<NamedUse> nodes;
  for (const OriginId id : outline.main.items) {
    const Item& item = outline.items[id];
    if (item.node != nullptr) nodes.push_back({with_replica(item.name, item), {id}});
  }
  return nodes;
}

/// Adds, as NAME:K, the later results that have no name of their own, up to the last that the graph uses.
void add_numbered_results(const Outline& outline, std::vector<NamedUse>& values) {
  for (const NamedUse& node : nodes_of(outline)) {
    const Item& item = outline.items[node.use.item];
    for (int k = 1; k < item.results_wanted; ++k) {
      if (k >= std::ssize(item.node->outputs) || item.node->outputs[k].empty())
        values.push_back({fmt::format("{}:{}", node.name, k), {node.use.item, k}});
    }
  }
}

std::vector<NamedUse> matches(const std::vector<NamedUse>& known, const std::string& glob) {
  std::vector<NamedUse> result;
  std::ranges::copy_if(known, std::back_inserter(result),
                       [&](const NamedUse& entry) { return glob_matches(glob, entry.name); });
  return result;
}

[[noreturn]] void refuse_glob(const Outline& outline, std::string_view flag, const std::string& glob,
                              const std::vector<NamedUse>& known) {
  const bool nested =
      std::ranges::any_of(outline.items, [&](const Item& item) { return glob_matches(glob, item.name); });
  refuse("{}: {} {} matches {}", outline.model->file, flag, quote(glob),
         nested && flag == "--fetch"
             ? "only what is inside a loop or a branch; return it from there to fetch it"
             : "nothing in the main graph" + nearest_name(known, glob));
}

}  // namespace

std::vector<NamedUse> fetchable_values(const Outline& outline) {
  std::vector<NamedUse> values;
  for (const OriginId id : outline.main.items) {
    const Item& item = outline.items[id];
    if (item.role == Role::input || item.role == Role::constant) values.push_back({item.name, {id}});
    if (item.node == nullptr) continue;
    const bool has_results = !item.sources.empty() || (item.role != Role::forward && item.role != Role::join);
    const Strings& outputs = item.node->outputs;
    if (outputs.empty() && has_results) values.push_back({with_replica(item.name, item), {id}});
    const std::string prefix = item.name.substr(0, item.name.size() - item.node->name.size());
    for (int k = 0; k < std::ssize(outputs); ++k) {
      if (!outputs[k].empty()) values.push_back({with_replica(prefix + outputs[k], item), {id, k}});
    }
  }
  values.insert(values.end(), outline.variables.begin(), outline.variables.end());
  add_numbered_results(outline, values);  // These go last, so that a value really named "a:1" wins.
  return values;
}

std::optional<Use> find_value(const Outline& outline, const std::vector<NamedUse>& fetchable,
                              std::string_view name) {
  if (const auto found = std::ranges::find(fetchable, name, &NamedUse::name); found != fetchable.end()) {
    return found->use;
  }
  const std::vector<NamedUse> nodes = nodes_of(outline);
  for (const auto& [node, result] :
       {std::pair(name, 0), split_result_name(name).value_or(std::pair(name, 0))}) {
    if (const auto found = std::ranges::find(nodes, node, &NamedUse::name); found != nodes.end()) {
      return Use{found->use.item, result};
    }
  }
  return std::nullopt;
}

std::string nearest_name(const std::vector<NamedUse>& known, std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(known.size());
  for (const NamedUse& entry : known) names.emplace_back(entry.name);
  return suggestion(name, names);
}

Selection select(const Outline& outline, const Strings& fetch_globs, const Strings& target_globs) {
  Selection selection;
  std::unordered_set<std::string> fetched;
  const auto fetch = [&](const NamedUse& value) {
    if (fetched.insert(value.name).second) selection.fetches.push_back(value);
  };
  if (fetch_globs.empty() && target_globs.empty()) {
    for (size_t k = 0; k < outline.main.results.size(); ++k) {
      fetch({outline.model->graph.outputs[k], outline.main.results[k]});
    }
    return selection;
  }
  const std::vector<NamedUse> values = fetchable_values(outline);
  const std::vector<NamedUse> nodes = nodes_of(outline);
  for (const std::string& glob : fetch_globs) {
    std::vector<NamedUse> found = matches(values, glob);
    std::erase_if(found,
                  [&](const NamedUse& value) { return makes_container(outline.items[value.use.item].op); });
    if (const std::optional<Use> exact = find_value(outline, values, glob)) found = {{glob, *exact}};
    if (found.empty()) found = matches(nodes, glob);
    if (found.empty()) refuse_glob(outline, "--fetch", glob, values);
    std::ranges::for_each(found, fetch);
  }
  for (const std::string& glob : target_globs) {
    std::vector<NamedUse> found = matches(nodes, glob);
    if (found.empty()) found = matches(values, glob);
    if (found.empty()) refuse_glob(outline, "--target", glob, nodes);
    for (const NamedUse& node : found) {
      const std::vector<OriginId>& members = outline.items[node.use.item].members;
      selection.targets.push_back(node.use.item);
      selection.targets.insert(selection.targets.end(), members.begin(), members.end());
    }
  }
  return selection;
}

}  // namespace graphrun
