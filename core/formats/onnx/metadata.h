// Under these keys, ONNX's metadata carries what only graphrun has. Other runtimes ignore them.
#pragma once

#include <string_view>

namespace graphrun::onnx_metadata {

// These keys belong to a node.
inline constexpr std::string_view device = "graphrun.device";
inline constexpr std::string_view after = "graphrun.after";          ///< It holds a JSON list of node names.
inline constexpr std::string_view expensive = "graphrun.expensive";  ///< It holds "true" or "false".

/// This key marks an input whose initializer is its default, and not a weight that an old exporter listed.
inline constexpr std::string_view has_default = "graphrun.default";

}  // namespace graphrun::onnx_metadata
