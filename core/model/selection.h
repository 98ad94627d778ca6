// Which values to return and which nodes to run, as chosen by name.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/model/outline.h"

namespace graphrun {

struct Selection {
  std::vector<NamedUse> fetches;
  std::vector<OriginId> targets;
};

/// Selects what the globs match, or the model's outputs if there are none. Refuses a glob with no match.
Selection select(const Outline& outline, const Strings& fetch_globs, const Strings& target_globs);

/// Returns the values of the main graph that can be fetched, in the order in which they are made.
std::vector<NamedUse> fetchable_values(const Outline& outline);

/// Finds the value with exactly this name, or the result NAME:K of a node.
std::optional<Use> find_value(const Outline& outline, const std::vector<NamedUse>& fetchable,
                              std::string_view name);

/// Returns a hint such as `; did you mean "h"?`, or an empty string.
std::string nearest_name(const std::vector<NamedUse>& known, std::string_view name);

}  // namespace graphrun
