// How a call of the fake driver ends early.
#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <string>
#include <utility>

namespace fake {

struct Refusal {
  CUresult result;
  std::string violation;  ///< Empty if the caller is not to blame.
};

/// Ends the call with an error that a correct program can meet.
[[noreturn]] inline void fail(CUresult result) { throw Refusal{result, {}}; }

/// Ends the call with an error and a violation, unless the condition holds.
template <typename... Args>
void require(bool condition, CUresult result, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw Refusal{result, fmt::format(format, std::forward<Args>(args)...)};
}

}  // namespace fake
