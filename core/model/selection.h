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

/// The model's outputs; or, if there are any globs, what they match. Refuses a glob that matches nothing.
Selection select(const Outline& outline, const Strings& fetch_globs, const Strings& target_globs);

/// The values of the main graph that can be fetched, in the order in which they are made.
std::vector<NamedUse> fetchable_values(const Outline& outline);

/// The value with exactly this name, or the result NAME:K of a node.
std::optional<Use> find_value(const Outline& outline, const std::vector<NamedUse>& fetchable,
                              std::string_view name);

/// `; did you mean "h"?`, or nothing.
std::string nearest_name(const std::vector<NamedUse>& known, std::string_view name);

}  // namespace graphrun
