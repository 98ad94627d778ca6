// Reads and writes safetensors files, which hold a length, a JSON header, and then the elements.
#pragma once

#include "core/formats/bytes.h"
#include "core/formats/members.h"

namespace graphrun {

/// No tensor may have this name.
inline constexpr std::string_view safetensors_metadata_key = "__metadata__";

/// Returns the members in the header's order. Their elements stay in the file.
Members read_safetensors(const FileBytes& bytes);

void write_safetensors(AtomicFile& file, const NamedTensors& values);

}  // namespace graphrun
