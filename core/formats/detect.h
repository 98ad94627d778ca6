// Tells a file's format from its first bytes.
#pragma once

#include <cstdint>
#include <string_view>

namespace graphrun {

enum class Format : uint8_t { json, npy, zip, safetensors, protobuf };

/// Any text counts as JSON, and any other unknown file as protobuf, which has no signature. Refuses an empty
/// file, and files that are often given by mistake, such as a web page; the message says what the file is.
Format detect_format(std::string_view contents);

/// Refuses the text that Git leaves in place of a large file that it has not fetched.
void reject_lfs_pointer(std::string_view contents);

}  // namespace graphrun
