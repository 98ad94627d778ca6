// Reads and writes numpy's .npy and .npz files.
#pragma once

#include "core/formats/bytes.h"
#include "core/formats/members.h"

namespace graphrun {

/// The elements stay in the file, unless they are big-endian or in Fortran order.
Tensor read_npy(const FileBytes& bytes);

Members read_npz(const FileBytes& bytes);

/// Refuses bfloat16, which numpy lacks.
void write_npz(AtomicFile& file, const NamedTensors& values);

}  // namespace graphrun
