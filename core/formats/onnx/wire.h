// Parses a protobuf message, but leaves its large fields in the file, since protobuf would copy them.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "core/formats/bytes.h"

namespace google::protobuf {
class MessageLite;
}

namespace graphrun {

/// Holds the fields that were left out of a message, as they lie in the file.
class HeldFields {
 public:
  /// Fills `message` from `bytes`, except for the length-delimited fields whose numbers are `held`.
  HeldFields(google::protobuf::MessageLite& message, const FileBytes& bytes, std::initializer_list<int> held);

  std::vector<FileBytes> all(int number) const;

  /// Returns a field that must not repeat.
  std::optional<FileBytes> single(int number) const;

 private:
  struct Field {
    int number;
    FileBytes bytes;
  };

  std::vector<Field> fields_;
};

/// Fills all of `message`, or refuses.
void parse_message(google::protobuf::MessageLite& message, const FileBytes& bytes);

}  // namespace graphrun
