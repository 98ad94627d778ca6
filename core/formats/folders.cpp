#include "core/formats/folders.h"

#include <algorithm>
#include <system_error>

#include "core/base/error.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

/// Returns the absolute path with its links followed, or an empty path if that fails.
fs::path real_path(const fs::path& path, std::error_code& error) {
  return fs::canonical(path.empty() ? "." : path, error);
}

}  // namespace

Folders folders_of(const fs::path& file) {
  Folders folders = {file.parent_path()};
  std::error_code error;
  if (!fs::is_symlink(file, error)) return folders;
  if (const fs::path target = real_path(file, error); !error) folders.push_back(target.parent_path());
  return folders;
}

void require_under(const fs::path& file, const Folders& folders) {
  std::error_code error;
  const fs::path target = real_path(file, error);
  if (error) refuse("{}: cannot read it: {}", printable(file.string()), error.message());
  const auto holds_it = [&](const fs::path& folder) {
    const fs::path relative = target.lexically_relative(real_path(folder, error));
    return !relative.empty() && *relative.begin() != "..";
  };
  if (std::ranges::any_of(folders, holds_it)) return;
  refuse("{}: this path leaves the folder, and leads to {}; if you trust it, pass --allow-folder {}",
         printable(file.string()), printable(target.string()), printable(target.parent_path().string()));
}

}  // namespace graphrun
