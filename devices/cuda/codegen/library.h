// The types and functions that generated kernels share, as CUDA C++.
#pragma once

#include <string>
#include <string_view>

namespace graphrun::cuda {

/// `text`, after the definitions that it names and those that they name. The rest would only slow the
/// compiler.
std::string with_library(std::string_view text);

}  // namespace graphrun::cuda
