// The two writers of graphs. Nothing is replaced until the graph and its weights are both complete.
#pragma once

#include <filesystem>
#include <vector>

#include "core/model/outline.h"

namespace graphrun {

struct WrittenModel {
  std::vector<std::filesystem::path> files;  ///< The graph's, then that of its weights if there is one.
  Strings losses;                            ///< What the format could not keep, a sentence each.
};

/// Where the weights of the graph at `path` go, if they are apart from it.
inline std::filesystem::path json_weights_path(std::filesystem::path path) {
  return path.replace_extension(".weights.safetensors");
}
inline std::filesystem::path onnx_weights_path(std::filesystem::path path) { return path += ".data"; }

/// The user names only the graph's file. So this refuses to replace `weights`, unless the graph that is now
/// at `graph` names that file.
void protect_unrelated_weights(const std::filesystem::path& graph, const std::filesystem::path& weights);

/// One node per line. All but the smallest tensors go to STEM.weights.safetensors, beside it.
WrittenModel write_json_model(const Model& model, const std::filesystem::path& path);

/// Refuses, by node, what ONNX cannot say. With `external_data`, or if they would not fit in the file,
/// the weights go to NAME.data, beside it.
WrittenModel write_onnx_model(const Outline& outline, const std::filesystem::path& path, bool external_data);

}  // namespace graphrun
