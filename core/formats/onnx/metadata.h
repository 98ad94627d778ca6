// The keys under which ONNX's metadata carries what only graphrun has. Other runtimes ignore them.
#pragma once

#include <string_view>

namespace graphrun::onnx_metadata {

// Of a node:
inline constexpr std::string_view device = "graphrun.device";
inline constexpr std::string_view after = "graphrun.after";          ///< A JSON list of nodes' names.
inline constexpr std::string_view expensive = "graphrun.expensive";  ///< "true" or "false"

/// Of an input: the initializer of the same name is its default, not a weight that an old exporter listed.
inline constexpr std::string_view has_default = "graphrun.default";

}  // namespace graphrun::onnx_metadata
