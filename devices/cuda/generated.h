// Makes kernels from generated source. Equal text is compiled and loaded once.
#pragma once

#include <unordered_map>

#include "devices/cuda/compiler.h"
#include "devices/cuda/gpu.h"
#include "devices/cuda/gpu_kernel.h"

namespace graphrun::cuda {

/// Only the thread that loads a plan may use this class.
class GeneratedKernels {
 public:
  struct Module;

  GeneratedKernels(Gpu& gpu, const Compiler& compiler, int architecture)
      : gpu_(gpu), compiler_(compiler), architecture_(architecture) {}

  /// The kernel can run only after the next link().
  std::unique_ptr<GpuKernel> make(const KernelRequest& request);

  void link(Parallel& parallel, int threads);

 private:
  Gpu& gpu_;
  const Compiler& compiler_;
  int architecture_;
  std::unordered_map<std::string, std::weak_ptr<Module>> modules_;  ///< The key is the source text.
};

}  // namespace graphrun::cuda
