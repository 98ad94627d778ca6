// Tells a file's format from its first bytes.
#pragma once

#include <cstdint>
#include <string_view>

namespace graphrun {

enum class Format : uint8_t { json, npy, zip, safetensors, protobuf };

/// Any text counts as JSON, and any other unknown file as protobuf, which has no signature.
/// Refuses, saying what they are, an empty file and the usual stand-ins for the one that was meant.
Format detect_format(std::string_view contents);

/// Refuses the text that Git leaves in place of a large file that it has not fetched.
void reject_lfs_pointer(std::string_view contents);

}  // namespace graphrun
