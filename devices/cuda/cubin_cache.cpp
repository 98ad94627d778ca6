// An entry is the key, which is the kernel's source, then a line with the cubin's checksum, then the cubin.
#include "devices/cuda/cubin_cache.h"

#include <fmt/format.h>

#include <cstdlib>

#include "core/base/files.h"
#include "core/base/hash.h"
#include "devices/cuda/gpus.h"

namespace graphrun::cuda {
namespace {

std::filesystem::path entry_path(const std::filesystem::path& folder, std::string_view key) {
  return folder / "kernels" / fmt::format("{:016x}", hash_text(key));
}

std::string heading(std::string_view key, std::string_view cubin) {
  return fmt::format("{}\n// cubin {:016x}\n", key, hash_text(cubin));
}

}  // namespace

std::filesystem::path default_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("GRAPHRUN_CACHE", ""), {"XDG_CACHE_HOME", "graphrun"}, {"HOME", ".cache/graphrun"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return {};
}

std::optional<std::string> find_cubin(const std::filesystem::path& folder, std::string_view key) {
  if (folder.empty()) return std::nullopt;
  try {
    const std::shared_ptr<const MappedFile> file = MappedFile::open(entry_path(folder, key));
    const size_t start = heading(key, "").size();
    if (file->text().size() <= start) return std::nullopt;
    const std::string_view cubin = file->text().substr(start);
    return file->text().starts_with(heading(key, cubin)) ? std::optional<std::string>(cubin) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void keep_cubin(const std::filesystem::path& folder, std::string_view key, std::string_view cubin) {
  if (folder.empty()) return;
  const std::filesystem::path path = entry_path(folder, key);
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  try {
    write_file(path, heading(key, cubin).append(cubin));
  } catch (const Error&) {
    return;
  }
}

}  // namespace graphrun::cuda
