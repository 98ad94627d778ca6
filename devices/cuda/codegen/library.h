// The library is the CUDA C++ types and functions that generated kernels share.
#pragma once

#include <string>
#include <string_view>

namespace graphrun::cuda {

/// Returns `text`, preceded by the library's definitions that it uses, directly or not. The others would only
/// slow the compiler.
std::string with_library(std::string_view text);

}  // namespace graphrun::cuda
