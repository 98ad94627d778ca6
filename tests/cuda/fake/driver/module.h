// Kernels, compiled for the host. The fake NVRTC makes an image in place of a cubin, and the driver loads it.
#pragma once

#include <string>

#include "tests/cuda/fake/driver/kernel_abi.h"
#include "tests/cuda/fake/driver/memory.h"

namespace fake {

/// `architecture` is 90 for sm_90. Throws a Refusal with the compiler's words. Any thread may call it.
std::string make_image(const std::string& source, int architecture);

class Module : public Resource {
 public:
  /// Refuses what is not an image for this architecture.
  Module(const void* image, int architecture);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Null if it has no such kernel.
  const FakeEntry* find(const std::string& name) const;
  const FakeLayout& layout() const;

 private:
  void* library_ = nullptr;
};

}  // namespace fake
