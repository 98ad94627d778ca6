// Parses a protobuf message but for the fields that may be large, which protobuf would copy.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "core/formats/bytes.h"

namespace google::protobuf {
class MessageLite;
}

namespace graphrun {

/// The fields that were left out of a message, as they lie in the file.
class HeldFields {
 public:
  /// Fills `message` from `bytes`, except for the length-delimited fields whose numbers are `held`.
  HeldFields(google::protobuf::MessageLite& message, const FileBytes& bytes, std::initializer_list<int> held);

  std::vector<FileBytes> all(int number) const;

  /// For a field that does not repeat.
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
