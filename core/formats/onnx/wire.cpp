#include "core/formats/onnx/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>

#include <algorithm>
#include <utility>

#include "core/base/limits.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::io::CodedInputStream;

enum class WireType : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

void require(bool sound) {
  if (!sound) refuse("it cannot be read as ONNX: it is cut short, damaged, or another kind of file");
}

int checked_size(const FileBytes& bytes) {
  if (!std::in_range<int>(bytes.size())) {
    refuse("it is larger than the 2 GiB that an ONNX file can be; save its weights as external data");
  }
  return static_cast<int>(bytes.size());
}

/// Steps over a field's value. A delimited value is not touched, and its length is returned.
int skip_value(CodedInputStream& stream, WireType type) {
  uint64_t number = 0;
  int length = 0;
  switch (type) {
    case WireType::varint: require(stream.ReadVarint64(&number)); break;
    case WireType::fixed64: require(stream.Skip(8)); break;
    case WireType::fixed32: require(stream.Skip(4)); break;
    case WireType::delimited: require(stream.ReadVarintSizeAsInt(&length) && stream.Skip(length)); break;
    default: require(false);
  }
  return length;
}

void merge(MessageLite& message, std::string_view fields) {
  require(fields.empty() || message.MergeFromString(fields));
}

/// Calls visit(number, start, end, length) for each field that is held. Its value is the last `length` bytes.
template <typename Visit>
void for_each_held(const FileBytes& bytes, std::initializer_list<int> held, const Visit& visit) {
  const int size = checked_size(bytes);
  CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.text.data()), size);
  for (int start = 0; start < size; start = stream.CurrentPosition()) {
    const uint32_t tag = stream.ReadTag();
    const auto number = static_cast<int>(tag >> 3U);
    const auto type = static_cast<WireType>(tag & 7U);
    require(number != 0);
    const int length = skip_value(stream, type);
    if (type == WireType::delimited && std::ranges::find(held, number) != held.end())
      visit(number, start, stream.CurrentPosition(), length);
  }
}

void check_count(const FileBytes& bytes, std::initializer_list<int> held) {
  int64_t count = 0;
  for_each_held(bytes, held, [&](int, int, int, int) {
    if (++count > limits::nodes) refuse("it lists over {}", count_of(limits::nodes, "node"));
  });
}

}  // namespace

HeldFields::HeldFields(MessageLite& message, const FileBytes& bytes, std::initializer_list<int> held) {
  // A field may take two bytes in the file, and far more once it is held. So a message with this many fields
  // is walked a second time, to count them.
  constexpr size_t many = size_t{1} << 17U;
  int unparsed = 0;
  for_each_held(bytes, held, [&](int number, int start, int end, int length) {
    if (fields_.size() == many) check_count(bytes, held);
    merge(message, bytes.text.substr(unparsed, start - unparsed));
    unparsed = end;
    fields_.push_back({number, bytes.part(end - length, length)});
    fields_.back().bytes.release_if_large();
  });
  merge(message, bytes.text.substr(unparsed));
}

std::vector<FileBytes> HeldFields::all(int number) const {
  std::vector<FileBytes> found;
  for (const Field& field : fields_) {
    if (field.number == number) found.push_back(field.bytes);
  }
  return found;
}

std::optional<FileBytes> HeldFields::single(int number) const {
  std::vector<FileBytes> found = all(number);
  require(found.size() <= 1);
  return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
}

void parse_message(MessageLite& message, const FileBytes& bytes) {
  require(message.ParseFromArray(bytes.text.data(), checked_size(bytes)));
}

}  // namespace graphrun
