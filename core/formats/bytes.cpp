#include "core/formats/bytes.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "core/base/cgroup.h"
#include "core/base/checked.h"
#include "core/base/text.h"

namespace graphrun {

FileBytes FileBytes::open(const std::filesystem::path& path, FileUse use) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, use);
  return {file, file->text()};
}

FileBytes FileBytes::holding(std::string contents) {
  const auto file = std::make_shared<const MappedFile>(std::move(contents));
  return {file, file->text()};
}

FileBytes FileBytes::part(uint64_t offset, uint64_t length) const {
  if (offset > size() || length > size() - offset) {
    refuse("it is cut short or damaged: {} bytes are wanted at offset {}, but it ends at {}", length, offset,
           size());
  }
  return {file, text.substr(offset, length)};
}

FileBytes FileBytes::from(uint64_t offset) const { return part(offset, size() - std::min(offset, size())); }

void FileBytes::release_if_large() const {
  constexpr uint64_t large = 256 << 10;
  if (size() >= large) file->release(file->bytes());
}

uint64_t FileBytes::number(uint64_t offset, size_t width) const {
  uint64_t value = 0;
  std::memcpy(&value, part(offset, width).text.data(), width);
  return value;
}

void append_number(std::string& bytes, uint64_t number, size_t width) {
  bytes.append(reinterpret_cast<const char*>(&number), width);
}

int64_t byte_size(DType dtype, const Shape& shape) {
  return checked_mul(element_count(shape), size_of(dtype));
}

Tensor stored_tensor(DType dtype, Shape shape, const FileBytes& bytes) {
  const int64_t wanted = byte_size(dtype, shape);
  if (std::cmp_not_equal(wanted, bytes.size())) {
    refuse("{} takes {}, but its data has {}", describe(dtype, shape), count_of(wanted, "byte"),
           bytes.size());
  }
  const std::span<const std::byte> elements = std::as_bytes(std::span(bytes.text));
  if (dtype != DType::boolean) return {dtype, std::move(shape), bytes.file, elements};
  // Any byte but 0 is true. Many tensors may name the same bytes, so none is read until it is used.
  return Tensor::deferred(dtype, shape, [stored = Tensor(DType::uint8, shape, bytes.file, elements)] {
    Tensor flags = stored.cast(DType::boolean);
    stored.release_pages();
    return flags;
  });
}

void check_unique_names(const NamedTensors& values) {
  std::unordered_set<std::string_view> names;
  for (const NamedTensor& value : values) {
    if (!names.insert(value.name).second) refuse("two tensors are named {}", quote(value.name));
  }
}

void check_expansion(int64_t bytes) {
  if (bytes > half_of_memory()) {
    refuse("it would expand to {}; the limit is {}, half of this machine's memory or of its cgroup's",
           format_bytes(bytes), format_bytes(half_of_memory()));
  }
}

}  // namespace graphrun
