// Clusters that start with a MatMul or a Conv, through cuBLASLt and cuDNN.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "devices/cuda/gpu_kernel.h"
#include "devices/cuda/gpus.h"

namespace graphrun::cuda {

/// What a GPU lends to its libraries.
struct ProductServices {
  Options options;
  /// The kernel that generate() writes for a request. It can run after the device's next link().
  std::function<std::unique_ptr<GpuKernel>(const KernelRequest&)> generate;
  /// A copy of the bytes on the GPU, aligned to 256.
  std::function<Memory(std::span<const std::byte>)> upload;
};

/// One for each GPU, which outlives its kernels. A library is opened when it is first needed. The GPU's
/// context is current in every call, and when it or a kernel is destroyed.
class Products {
 public:
  explicit Products(ProductServices services);
  ~Products();

  /// What no library takes, or what needs one that is not installed, gets a generated kernel.
  std::unique_ptr<GpuKernel> compile(const KernelRequest& request);

 private:
  struct Libraries;

  ProductServices services_;
  std::unique_ptr<Libraries> libraries_;
};

/// "cuDNN 9.19.0", or what is done without it, for each of the two. It needs no context.
std::vector<std::string> describe_product_libraries();

}  // namespace graphrun::cuda
