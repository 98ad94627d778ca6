// Reading files without copying them, and writing them whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace graphrun {

/// What a file is read for.
enum class FileUse : uint8_t {
  model,       ///< A graph, or weights.
  checkpoint,  ///< The variables' first values.
  inputs,      ///< The one file that holds all the inputs.
  other,
};

/// A file's bytes. A large model or checkpoint is mapped, as is any file over half of the memory, and is then
/// watched for changes (read_files.h). Any other file is copied, so a later change to it does not matter.
class MappedFile {
 public:
  /// Refuses, naming the path, a file that cannot be read.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path,
                                                FileUse use = FileUse::other);

  /// Bytes that are already in memory.
  explicit MappedFile(std::string contents) : contents_(std::move(contents)), text_(contents_) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view text() const { return text_; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text_)); }

  /// Takes the pages under `range` out of the process's memory. They come back if they are read again.
  void release(std::span<const std::byte> range) const;

 private:
  std::string contents_;
  std::shared_ptr<std::byte> copy_;  ///< In place of `contents_`, and aligned for tensors.
  std::string_view text_;
  bool mapped_ = false;
};

/// Writes beside `path`, and replaces it only on commit(). A pipe or a terminal is written directly.
/// Opening refuses a path that cannot be written; a later failure, such as a full disk, is a failed run. So
/// is a mapped file that has changed, since what is written may have come from it.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path target_;  ///< `path_` with links followed.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view text);

/// One spelling for all the paths that lead a write to the same place, whether a file is there yet or not.
std::filesystem::path write_target(const std::filesystem::path& path);

/// Refuses a path that write_file() could not open, and leaves it as it is.
void check_writable(const std::filesystem::path& path);

}  // namespace graphrun
