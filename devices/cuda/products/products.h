// Compiles clusters whose head is a MatMul or a Conv, through cuBLASLt and cuDNN.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "devices/cuda/gpu_kernel.h"
#include "devices/cuda/gpus.h"

namespace graphrun::cuda {

/// Holds the services that a GPU provides to the code that calls its libraries.
struct LibraryServices {
  Options options;
  /// Makes the kernel that generate() writes for a request. It can run after the device's next link().
  std::function<std::unique_ptr<GpuKernel>(const KernelRequest&)> generate;
  /// Copies the bytes to the GPU, aligned to 256.
  std::function<Memory(std::span<const std::byte>)> upload;
};

/// Each GPU has one of these, which outlives its kernels. A library is opened when it is first needed. The
/// GPU's context must be current in every call, and when this object or a kernel is destroyed.
class Products {
 public:
  explicit Products(LibraryServices services);
  ~Products();

  /// A cluster gets a generated kernel if no installed library takes it.
  std::unique_ptr<GpuKernel> compile(const KernelRequest& request);

 private:
  struct Libraries;

  LibraryServices services_;
  std::unique_ptr<Libraries> libraries_;
};

/// Lists the versions of cuBLASLt and cuDNN, or what is done without each. It needs no context.
std::vector<std::string> describe_libraries();

}  // namespace graphrun::cuda
