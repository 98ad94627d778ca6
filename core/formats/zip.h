// As much of the zip format as .npz files use: stored and deflated members, and zip64.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/bytes.h"

namespace graphrun {

struct ZipMember {
  std::string name;
  FileBytes contents;
};

/// Checks each member's CRC. Stored members stay in the file.
std::vector<ZipMember> read_zip(const FileBytes& bytes);

/// Members are stored, each on a 64-byte boundary so that it can be used where it lies.
class ZipWriter {
 public:
  explicit ZipWriter(AtomicFile& file) : file_(file) {}

  /// Adds a member that is `head` followed by `body`.
  void add(std::string_view name, std::string_view head, std::span<const std::byte> body);
  void finish();

 private:
  AtomicFile& file_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace graphrun
