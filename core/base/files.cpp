#include "core/base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

namespace fs = std::filesystem;

std::string errno_text() { return std::generic_category().message(errno); }

[[noreturn]] void refuse_read(const fs::path& path) {
  refuse("{}: cannot read it: {}", printable(path.string()), errno_text());
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
};

std::string read_to_end(int descriptor, const fs::path& path) {
  std::string contents;
  std::array<char, 65536> block{};
  for (;;) {
    const ssize_t count = ::read(descriptor, block.data(), block.size());
    if (count == 0) return contents;
    if (count > 0) {
      contents.append(block.data(), static_cast<size_t>(count));
    } else if (errno != EINTR) {
      refuse_read(path);
    }
  }
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status{};
  if (file.number < 0 || ::fstat(file.number, &status) != 0) refuse_read(path);
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
    refuse("{}: cannot read it: it is a device, not a file", printable(path.string()));
  }
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    return std::make_shared<MappedFile>(read_to_end(file.number, path));
  }
  const auto size = static_cast<size_t>(status.st_size);
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED) return std::make_shared<MappedFile>(read_to_end(file.number, path));
  auto result = std::make_shared<MappedFile>(std::string());
  result->text_ = {static_cast<const char*>(address), size};
  result->mapped_ = true;
  return result;
}

MappedFile::~MappedFile() {
  if (mapped_) ::munmap(const_cast<char*>(text_.data()), text_.size());
}

void MappedFile::release(std::span<const std::byte> range) const {
  if (!mapped_ || range.empty()) return;
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(range.data()) % page;
  ::madvise(const_cast<std::byte*>(range.data() - lead), range.size() + lead, MADV_DONTNEED);
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  std::error_code error;
  if (fs::is_directory(path, error)) refuse("{}: cannot write it: it is a folder", printable(path.string()));
  if (is_stream(path)) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target_ = fs::weakly_canonical(path, error);
    if (error) target_ = path;
    for (int attempt = 0; descriptor_ < 0; ++attempt) {
      temporary_ = target_.parent_path() / fmt::format(".graphrun-{}-{}.tmp", ::getpid(), attempt);
      descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (descriptor_ < 0 && errno != EEXIST) break;
    }
    struct stat old{};
    if (descriptor_ >= 0 && ::stat(target_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777U);
  }
  if (descriptor_ < 0) refuse("{}: cannot write it: {}", printable(path.string()), errno_text());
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
  if (temporary_.empty()) return;
  if (::fsync(descriptor_) != 0 || ::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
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

void check_writable(const fs::path& path) {
  // Opening and closing a pipe would tell its reader that nothing is coming.
  if (!is_stream(path)) const AtomicFile probe(path);
}

}  // namespace graphrun
