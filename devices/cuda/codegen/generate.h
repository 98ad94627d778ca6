// Writes CUDA C++ for a primitive. It touches no GPU. The text includes no header, and holds nothing that
// a user wrote: only numbers and names of our own.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/device/kernel.h"

namespace graphrun::cuda {

/// In pinned host memory. The first kernel to meet bad data fills it in, `check` last.
struct Report {
  uint64_t check = 0;  ///< The dispatch's first check, plus the position in Source::checks. 0 for none.
  int64_t a = 0;       ///< The arguments that failed.
  int64_t b = 0;
  uint64_t stop = 0;  ///< Set by the host, to end a Delay early.
};

/// In the GPU's memory. Whoever takes `claimed` from 0 to 1 writes the report.
struct Status {
  uint32_t claimed = 0;
  uint64_t report = 0;  ///< The Report's address on the GPU.
};

/// A place where bad data is an error. The kernel reports it and carries on, within its buffers.
struct Check {
  OriginId origin;    ///< None for the node that the kernel is named after.
  Function function;  ///< For scalar::failure(); an index is Function::wrap_index.
};

/// One launch. Those of a Source run in order.
struct Dispatch {
  // An argument, always of 64 bits, is one of these or else a position among the kernel's buffers.
  static constexpr int scratch = -1;
  static constexpr int status = -2;
  static constexpr int first_check = -3;

  std::string entry;  ///< An extern "C" function of the text.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  std::vector<int> arguments;
};

struct Source {
  std::string name;  ///< The implementation that was chosen, for people.
  std::string text;  ///< Equal for equal work, whichever nodes it came from.
  std::vector<Dispatch> dispatches;
  std::vector<Check> checks;
  int64_t scratch_bytes = 0;
};

/// For whatever a device is asked to compile, clusters with a head too. The text, and so the results' bits,
/// depend on the request alone. It is compiled with --fmad=false and --std=c++17.
Source generate(const KernelRequest& request);

}  // namespace graphrun::cuda
