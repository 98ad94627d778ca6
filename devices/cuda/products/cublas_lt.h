// Matrix products by cuBLASLt.
#pragma once

#include <memory>
#include <string>

#include "devices/cuda/gpu_kernel.h"
#include "devices/cuda/products/library_call.h"

namespace graphrun::cuda {

/// The library, for the GPU whose context is current. It outlives its kernels.
class CublasLt {
 public:
  /// Throws Declined if it is not installed.
  CublasLt();
  ~CublasLt();

  /// "cuBLASLt 13.1.0". It needs no context, and throws as the constructor does.
  static std::string version();

  /// Whether a factor is evenly spaced matrices, whose rows or columns are contiguous and do not overlap.
  static bool can_read(const Operand& factor);

  /// For factors that it can read. Throws Declined if it has no algorithm that rounds as we do.
  std::unique_ptr<GpuKernel> compile(const LibraryCall& call) const;

  struct Session;

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace graphrun::cuda
