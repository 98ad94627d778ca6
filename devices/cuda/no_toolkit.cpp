// This file replaces the whole CUDA back end in a build that did not find the toolkit.
#include "devices/cuda/gpus.h"

namespace graphrun::cuda {

std::filesystem::path default_cache_folder() { return {}; }

Gpus find_gpus(const Options& /*options*/) { return {.absence = "this build has no CUDA back end"}; }

}  // namespace graphrun::cuda
