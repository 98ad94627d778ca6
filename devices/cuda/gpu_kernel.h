// A GPU kernel is a primitive compiled into one or more launches on a stream.
#pragma once

#include <cuda.h>

#include "core/device/kernel.h"

namespace graphrun::cuda {

struct Queue {
  CUstream stream;
  /// The stream's scratch memory has Kernel::scratch_bytes(), is aligned to 256, and keeps nothing for later.
  std::byte* scratch;
  OriginId origin;  ///< The node to blame for a failure that names no other.
};

class GpuKernel : public Kernel {
 public:
  /// Queues the work, and fails if that is refused. The GPU's context is current, and no other thread is
  /// queueing on this GPU. After the first call the stream may be capturing, so later ones must not wait,
  /// allocate or use another stream.
  virtual void enqueue(std::byte* const* buffers, const Queue& queue) = 0;

  void run(std::byte* const* /*buffers*/, const Workspace& /*workspace*/) const final {
    GRAPHRUN_UNREACHABLE();
  }

  /// Libraries finish setting themselves up in a first call, so only later ones are captured.
  bool has_run = false;
};

}  // namespace graphrun::cuda
