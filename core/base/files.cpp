// Implements the part of files.h that writes.
#include "core/base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/base/error.h"
#include "core/base/read_files.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

std::string errno_text() { return std::generic_category().message(errno); }

[[noreturn]] void refuse_write(const fs::path& path) {
  refuse("{}: cannot write it: {}", printable(path.string()), errno_text());
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// Returns the descriptor of stdout or stderr if that stream is redirected to `path`, and otherwise -1.
/// Replacing such a file would lose what it holds, and all that is printed later.
int own_output_at(const fs::path& path) {
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0) return -1;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat output{};
    if (::fstat(descriptor, &output) == 0 && output.st_dev == file.st_dev && output.st_ino == file.st_ino)
      return descriptor;
  }
  return -1;
}

/// Returns where a write to `path` lands, even if `path` is a link to a file that is not there yet.
fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;
  std::error_code error;
  for (int links = 0; links < most_links && fs::is_symlink(path, error); ++links)
    path = path.parent_path() / fs::read_symlink(path, error);
  return path;
}

fs::path folder_of(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

std::string path_of(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// Opens a file with no name, which vanishes however the process ends. Returns a negative number if the
/// system has no such files, or no way to name one later.
int open_nameless(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor < 0 || ::access(path_of(descriptor).c_str(), F_OK) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

/// Calls `create` with names beside `target`, and returns the first free one. Any other failure gives "".
template <typename Create>
fs::path create_beside(const fs::path& target, const Create& create) {
  for (int attempt = 0;; ++attempt) {
    fs::path name = folder_of(target) / fmt::format(".graphrun-{}-{}.tmp", ::getpid(), attempt);
    if (create(name)) return name;
    if (errno != EEXIST) return {};
  }
}

/// A rename would replace a read-only file, and would find a bad name only after all the work.
void refuse_unless_replaceable(const fs::path& path) {
  if (::access(path.c_str(), W_OK) != 0 && errno != ENOENT) refuse_write(path);
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  require_unchanged_files();
  std::error_code error;
  if (fs::is_directory(path, error)) refuse("{}: cannot write it: it is a folder", printable(path.string()));
  refuse_unless_replaceable(path);
  if (is_stream(path)) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (const int output = own_output_at(path); output >= 0) {
    descriptor_ = ::fcntl(output, F_DUPFD_CLOEXEC, 0);
  } else {
    target_ = follow_links(path);
    descriptor_ = open_nameless(folder_of(target_));
    if (descriptor_ < 0) {
      temporary_ = create_beside(target_, [&](const fs::path& name) {
        descriptor_ = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return descriptor_ >= 0;
      });
    }
    struct stat old{};
    if (descriptor_ >= 0 && ::stat(target_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777U);
  }
  if (descriptor_ < 0) refuse_write(path);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<size_t>(count));
    } else if (errno != EINTR) {
      fail_with_errno();
    }
  }
}

void AtomicFile::commit() {
  require_unchanged_files();
  if (target_.empty()) return;
  if (::fsync(descriptor_) != 0) fail_with_errno();
  if (temporary_.empty()) {
    temporary_ = create_beside(target_, [&](const fs::path& name) {
      return ::linkat(AT_FDCWD, path_of(descriptor_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (temporary_.empty() || ::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void AtomicFile::fail_with_errno() const {
  fail("{}: cannot write it: {}", printable(path_.string()), errno_text());
}

void write_file(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

fs::path write_target(const fs::path& path) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(follow_links(path)), error);
  return error ? path : target;
}

void check_writable(const fs::path& path) {
  // Opening and closing a pipe would tell its reader that nothing is coming.
  if (is_stream(path)) return refuse_unless_replaceable(path);
  const AtomicFile probe(path);
}

}  // namespace graphrun
