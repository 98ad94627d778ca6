#include "core/formats/weights.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include "core/base/text.h"
#include "core/formats/detect.h"
#include "core/formats/folders.h"
#include "core/formats/numpy/numpy.h"
#include "core/formats/problems.h"
#include "core/formats/safetensors/safetensors.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

Members read_archive(const FileBytes& bytes) {
  switch (detect_format(bytes.text)) {
    case Format::safetensors: return read_safetensors(bytes);
    case Format::zip: return read_npz(bytes);
    case Format::npy: return {{"", read_npy(bytes)}};
    default: refuse("it is not a .safetensors, .npz or .npy file");
  }
}

Tensor pick(const std::map<std::string, Member>& archive, const std::optional<std::string>& key) {
  if (archive.size() == 1 && (!key || archive.contains(""))) return archive.begin()->second.value();
  if (!key) refuse("it holds {}; choose one with \"key\"", count_of(std::ssize(archive), "tensor"));
  if (const auto found = archive.find(*key); found != archive.end()) return found->second.value();
  std::vector<std::string_view> names;
  for (const auto& entry : archive) names.emplace_back(entry.first);
  refuse("it holds no tensor {}{}", quote(*key), suggestion(*key, names));
}

}  // namespace

fs::path WeightFiles::resolve(std::string location) const {
  if (location.empty() || location.find('\0') != std::string::npos) {
    refuse("{} is not the name of a file", quote(location));
  }
  std::ranges::replace(location, '\\', '/');
  const fs::path name = fs::path(location).lexically_normal();
  fs::path path = model_.parent_path() / name;
  Folders permitted = options_.allowed_folders;
  if (!name.is_absolute() && *name.begin() != "..") {
    const Folders own = folders_of(model_);
    permitted.insert(permitted.end(), own.begin(), own.end());
    // If the model's own name is a link, its weights may lie beside the file that it leads to.
    std::error_code ignored;
    if (!fs::exists(path, ignored) && fs::exists(own.back() / name, ignored)) path = own.back() / name;
  }
  require_under(path, permitted);
  return path;
}

WeightFiles::File& WeightFiles::open(std::string_view location) {
  auto resolved = paths_.find(location);
  if (resolved == paths_.end()) resolved = paths_.emplace(location, resolve(std::string(location))).first;
  const fs::path& path = resolved->second;
  // An archive is expanded once, however its name is spelled.
  if (const auto known = files_.find(path.native()); known != files_.end()) return known->second;
  std::error_code ignored;
  // Opening a pipe could wait for ever.
  if (fs::is_other(path, ignored)) refuse("{}: it is not a regular file", printable(path.string()));
  const FileBytes contents = FileBytes::open(path, use_);
  in_file(path, [&] { reject_lfs_pointer(contents.text); });
  if (options_.opened != nullptr) options_.opened->push_back(path);
  return files_.emplace(path.native(), File{path, contents}).first->second;
}

FileBytes WeightFiles::bytes(std::string_view location, uint64_t offset, uint64_t length) {
  const File& file = open(location);
  return in_file(file.path, [&] { return file.bytes.part(offset, length); });
}

Tensor WeightFiles::tensor(std::string_view location, const std::optional<std::string>& key) {
  File& file = open(location);
  return in_file(file.path, [&] {
    if (!file.archive) {
      Archive archive;
      for (const Member& member : read_archive(file.bytes)) archive.emplace(member.name, member);
      file.archive = std::move(archive);
    }
    return pick(*file.archive, key);
  });
}

}  // namespace graphrun
