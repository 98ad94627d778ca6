// Declares the two writers of graphs. Neither replaces a file until the graph and its weights are complete.
#pragma once

#include <filesystem>
#include <vector>

#include "core/model/outline.h"

namespace graphrun {

struct WrittenModel {
  std::vector<std::filesystem::path> files;  ///< The graph's file comes first, then any file of weights.
  Strings losses;                            ///< Each sentence says what the format could not keep.
};

/// Returns the file for the weights of the graph at `path`, when they are stored apart from it.
inline std::filesystem::path json_weights_path(std::filesystem::path path) {
  return path.replace_extension(".weights.safetensors");
}
inline std::filesystem::path onnx_weights_path(std::filesystem::path path) { return path += ".data"; }

/// Refuses to replace `weights` unless the graph that is now at `graph` names that file, since the user asked
/// to replace only the graph's file.
void protect_unrelated_weights(const std::filesystem::path& graph, const std::filesystem::path& weights);

/// Writes one node on each line. All but the smallest tensors go to STEM.weights.safetensors, beside `path`.
WrittenModel write_json_model(const Model& model, const std::filesystem::path& path);

/// Refuses a node that ONNX cannot express. The weights go to NAME.data, beside `path`, if `external_data` is
/// set or if they would not fit in the file.
WrittenModel write_onnx_model(const Outline& outline, const std::filesystem::path& path, bool external_data);

}  // namespace graphrun
