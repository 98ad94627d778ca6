#include "devices/cuda/shared_library.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "core/base/error.h"

namespace graphrun::cuda {

SharedLibrary::SharedLibrary(std::string soname) : soname_(std::move(soname)) {
  handle_ = dlopen(soname_.c_str(), RTLD_NOW);
  if (handle_ != nullptr) return;
  const std::string problem = dlerror();
  const std::array<const char*, 4> roots = {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"),
                                            GRAPHRUN_CUDA_ROOT, "/usr/local/cuda"};
  for (const char* root : roots) {
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"lib64", "lib"}) {
      handle_ = dlopen((std::filesystem::path(root) / folder / soname_).c_str(), RTLD_NOW);
      if (handle_ != nullptr) return;
    }
  }
  fail("{}", problem);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} is too old: it has no {}", soname_, name);
  return address;
}

}  // namespace graphrun::cuda
