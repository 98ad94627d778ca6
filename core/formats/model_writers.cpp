#include "core/formats/model_writers.h"

#include <algorithm>
#include <system_error>

#include "core/base/text.h"
#include "core/formats/files.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

/// Returns the weight files that the graph at `path` names, as far as the graph can be read.
std::vector<fs::path> weight_files_of(const fs::path& path) {
  std::vector<fs::path> files;
  Strings problems;
  std::error_code ignored;
  try {
    if (fs::is_regular_file(path, ignored)) read_model(path, {.opened = &files}, &problems);
  } catch (const Error& error) {
    if (error.fault() != Fault::bad_input) throw;
  }
  return files;
}

}  // namespace

void protect_unrelated_weights(const fs::path& graph, const fs::path& weights) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(weights, ignored))) return;
  const auto is_it = [&](const fs::path& file) { return fs::equivalent(file, weights, ignored); };
  if (std::ranges::any_of(weight_files_of(graph), is_it)) return;
  refuse(
      "{}: the weights would overwrite this file, which does not belong to an earlier {}; move it away, or "
      "choose another name",
      printable(weights.string()), printable(graph.filename().string()));
}

}  // namespace graphrun
