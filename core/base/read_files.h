// The record of the files that this process has read. MappedFile::open() adds to it, so no reader can be left
// out. It belongs to the whole process, as the signal does that reports a truncated file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/error.h"
#include "core/base/files.h"

namespace graphrun {

/// What the system says of a file. Two equal stamps are taken to mean one file with the same contents.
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
  FileStamp stamp;               ///< As it was when the file was opened.
  std::optional<uint64_t> hash;  ///< Of the contents, for a model or a checkpoint that was not mapped.
};

/// Lists the files in the order in which they were first read. A path appears once for each use.
std::vector<ReadFile> files_read();

/// Hashes the contents of a model's or a checkpoint's file, and leaves none of them resident. Only processes
/// of one build may compare the hashes.
uint64_t hash_contents(const ReadFile& file);

/// The error that names a file which was rewritten or truncated while it was mapped, if there is one. What
/// has been computed since then is not to be trusted. A file that was renamed, removed or replaced is not
/// changed.
std::optional<Error> find_changed_file();

/// Throws the error of find_changed_file(). Call it after a result is computed, and before it is given out.
void require_unchanged_files();

}  // namespace graphrun
