#include "core/model/scope.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "core/base/text.h"

namespace graphrun {

std::optional<std::pair<std::string_view, int>> split_result_name(std::string_view name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  uint16_t result = 0;
  const char* end = name.data() + name.size();
  const auto [stop, status] = std::from_chars(name.data() + colon + 1, end, result);
  if (status != std::errc() || stop != end) return std::nullopt;
  return std::pair(name.substr(0, colon), int{result});
}

void Scope::reserve(size_t more_names) {
  values_.reserve(values_.size() + more_names);
  nodes_.reserve(nodes_.size() + more_names);
}

void Scope::define_value(std::string_view name, Meaning meaning) {
  if (!values_.emplace(name, meaning).second) refuse("the name {} is used twice", quote(name));
}

void Scope::define_node(const ModelNode& node, OriginId item) {
  if (!nodes_.emplace(node.name, item).second) refuse("the name {} is used twice", quote(node.name));
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (!node.outputs[k].empty()) define_value(node.outputs[k], Use{item, static_cast<int>(k)});
  }
  // A node with no named outputs defines its own name as a value, so that no other value can hide it.
  if (node.outputs.empty()) define_value(node.name, Use{item, 0});
}

std::optional<Meaning> Scope::find_value(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
  }
  return std::nullopt;
}

OriginId Scope::find_node(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->nodes_.find(name); found != scope->nodes_.end()) return found->second;
  }
  return {};
}

Meaning Scope::value(std::string_view name) const {
  if (const std::optional<Meaning> meaning = find_value(name)) return *meaning;
  if (const OriginId item = find_node(name)) return Use{item, 0};
  if (const auto parts = split_result_name(name)) {
    if (const OriginId item = find_node(parts->first)) return Use{item, parts->second};
  }
  refuse("nothing is named {}{}", quote(name), nearest(name, true));
}

OriginId Scope::node(std::string_view name) const {
  if (const OriginId item = find_node(name)) return item;
  refuse("no node is named {}{}", quote(name), nearest(name, false));
}

std::string Scope::nearest(std::string_view name, bool with_values) const {
  // Suggestions for many wrong names in a large graph would take hours. A unit of work is about 1 ns.
  constexpr int64_t most_work = 300'000'000;
  const int64_t length = std::min<int64_t>(std::ssize(name), 256) + 16;
  const Scope* outermost = this;
  int64_t count = 0;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    count += std::ssize(scope->nodes_) + std::ssize(scope->values_);
    outermost = scope;
  }
  outermost->suggestion_work_ += count * length * length;
  if (outermost->suggestion_work_ > most_work) return {};

  std::vector<std::string_view> names;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    std::ranges::copy(std::views::keys(scope->nodes_), std::back_inserter(names));
    if (with_values) std::ranges::copy(std::views::keys(scope->values_), std::back_inserter(names));
  }
  std::ranges::sort(names);
  return suggestion(name, names);
}

}  // namespace graphrun
