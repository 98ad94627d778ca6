// These readers are those of files.h, for bytes that are at hand. `path` names them and locates weights.
#pragma once

#include "core/formats/bytes.h"
#include "core/formats/files.h"

namespace graphrun {

Model parse_model(const FileBytes& bytes, const std::filesystem::path& path, const ReadOptions& options = {},
                  Strings* problems = nullptr);

/// A value that the file does not name has an empty name.
std::vector<NamedValue> parse_values(const FileBytes& bytes, const std::filesystem::path& path);

}  // namespace graphrun
