// Prints results as JSON.
#pragma once

#include <nlohmann/json.hpp>

namespace graphrun::cli {

using Json = nlohmann::ordered_json;

/// Each entry of a top-level list of objects gets a line of its own, so that grep and diff work on it.
void print_json(const Json& document);

}  // namespace graphrun::cli
