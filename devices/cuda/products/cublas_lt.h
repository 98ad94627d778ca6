// Runs matrix multiplications with cuBLASLt.
#pragma once

#include <memory>
#include <string>

#include "devices/cuda/gpu_kernel.h"
#include "devices/cuda/products/library_call.h"

namespace graphrun::cuda {

/// Opens cuBLASLt for the GPU whose context is current. The object must outlive its kernels.
class CublasLt {
 public:
  /// Throws Declined if cuBLASLt is not installed.
  CublasLt();
  ~CublasLt();

  /// Returns, for example, "cuBLASLt 13.1.0". It needs no context, and throws as the constructor does.
  static std::string version();

  /// Returns whether a factor is evenly spaced matrices, with contiguous rows or columns that do not overlap.
  static bool can_read(const Operand& factor);

  /// The factors must pass can_read(). Throws Declined if no algorithm rounds as graphrun does.
  std::unique_ptr<GpuKernel> compile(const LibraryCall& call) const;

  struct Session;

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace graphrun::cuda
