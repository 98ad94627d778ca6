// Limits the files that a downloaded model, or a folder of its test data, may lead graphrun to read.
#pragma once

#include <filesystem>
#include <vector>

namespace graphrun {

using Folders = std::vector<std::filesystem::path>;

/// Returns the folder of `file` as it is named. If `file` is a link, the folder that it leads to is added,
/// since a download cache keeps a model's other files there too.
Folders folders_of(const std::filesystem::path& file);

/// Refuses `file` unless, with all links followed, it lies under one of `folders`.
void require_under(const std::filesystem::path& file, const Folders& folders);

}  // namespace graphrun
