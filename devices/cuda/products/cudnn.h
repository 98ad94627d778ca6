// Convolutions by cuDNN's graph API.
#pragma once

#include <memory>
#include <string>

#include "devices/cuda/gpu_kernel.h"
#include "devices/cuda/products/library_call.h"

namespace graphrun::cuda {

/// The library, for the GPU whose context is current. It outlives its kernels.
class Cudnn {
 public:
  /// Throws Declined if it is not installed, or was not when graphrun was built.
  explicit Cudnn(bool deterministic);
  ~Cudnn();

  /// "cuDNN 9.19.0". It needs no context, and throws as the constructor does.
  static std::string version();

  /// For data and weights that are dense and channels-last, with no scale and no GELU. Throws Declined if
  /// no engine is fit for it, or if an operand lacks vector_alignment.
  std::unique_ptr<GpuKernel> compile(const Conv& conv, const LibraryCall& call);

 private:
  struct Session;

  std::unique_ptr<Session> session_;
};

}  // namespace graphrun::cuda
