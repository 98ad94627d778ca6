// What the names in one graph mean. A subgraph also sees the names around it.
#pragma once

#include <memory_resource>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "core/model/outline.h"

namespace graphrun {

/// A name that refers to Model::variables[index].
struct VariableName {
  int index = 0;
};

using Meaning = std::variant<Use, VariableName>;

/// A Scope keeps views of the names, which must outlive it.
class Scope {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  void reserve(size_t more_names);

  // These refuse a name that is taken.
  void define_value(std::string_view name, Meaning meaning);
  void define_node(const ModelNode& node, OriginId item);

  // These refuse an unknown name, and suggest the nearest known one.
  Meaning value(std::string_view name) const;
  OriginId node(std::string_view name) const;

 private:
  std::optional<Meaning> find_value(std::string_view name) const;
  OriginId find_node(std::string_view name) const;
  std::string nearest(std::string_view name, bool with_values) const;

  const Scope* outer_;
  mutable int64_t suggestion_work_ = 0;  ///< The outermost scope counts this for all its inner scopes.
  std::pmr::monotonic_buffer_resource
      entries_;  ///< Entries allocated side by side stay in the cache for a far larger graph.
  std::pmr::unordered_map<std::string_view, Meaning> values_{&entries_};
  std::pmr::unordered_map<std::string_view, OriginId> nodes_{&entries_};
};

/// Splits "NAME:K" into NAME and K.
std::optional<std::pair<std::string_view, int>> split_result_name(std::string_view name);

}  // namespace graphrun
