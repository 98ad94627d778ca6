// Records the files that this process has read. MappedFile::open() adds to the record, so no reader can be
// left out. The record belongs to the whole process, as does the signal that reports a truncated file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/error.h"
#include "core/base/files.h"

namespace graphrun {

/// A stamp is what the system says of a file. Equal stamps are taken to mean one file, unchanged.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t status_changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

struct ReadFile {
  std::filesystem::path path;
  FileUse use = FileUse::other;
  FileStamp stamp;               ///< The stamp dates from when the file was opened.
  std::optional<uint64_t> hash;  ///< Only a model or a checkpoint that was not mapped has a hash.
};

/// Lists the files in the order in which they were first read. A path appears once for each use.
std::vector<ReadFile> files_read();

/// Hashes the contents of a model's or a checkpoint's file, and leaves none of them resident. Only processes
/// of one build may compare the hashes.
uint64_t hash_contents(const ReadFile& file);

/// Returns an error if a file was rewritten or truncated while it was mapped, since later results cannot be
/// trusted. Renaming, removing or replacing a file does not count as changing it.
std::optional<Error> find_changed_file();

/// Throws the error of find_changed_file(). Call it after a result is computed, and before it is given out.
void require_unchanged_files();

}  // namespace graphrun
