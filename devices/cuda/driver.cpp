#include "devices/cuda/driver.h"

#include <fmt/format.h>

#include "core/base/error.h"

namespace graphrun::cuda {

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

}  // namespace graphrun::cuda
