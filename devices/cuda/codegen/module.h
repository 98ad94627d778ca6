// A Source while it is being written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "devices/cuda/codegen/generate.h"

namespace graphrun::cuda {

inline constexpr int warp_threads = 32;
inline constexpr int block_threads = 256;
inline constexpr int widest_access = 16;  ///< In bytes.

/// An operand, and the expression for its address.
struct Buffer : Operand {
  std::string pointer;

  /// Whether `width` elements make one access, when they start at a multiple of `width`.
  bool packs(int width) const;
};

struct Grid {
  int64_t blocks = 1;
  int64_t chunks = 1;  ///< Along y.
  int threads = block_threads;
};

/// Kernels know their operands as in0, in1, ... and out0, out1, ... The signed type Index holds any offset
/// or position, with as much again to spare.
class Module {
 public:
  explicit Module(const KernelRequest& request);

  const std::vector<Buffer>& inputs() const { return inputs_; }
  const std::vector<Buffer>& outputs() const { return outputs_; }

  /// Adds text outside any kernel.
  void define(std::string_view text);

  /// Adds a kernel, which runs after those so far. It is given the operands that `body` names.
  void add_kernel(std::string_view entry, const Grid& grid, std::string_view body);

  /// The same, where `body` runs once for each `item` in [0, items). It must not wait for other threads.
  void add_flat_kernel(std::string_view entry, int64_t items, std::string_view body);

  /// Returns the first arguments of complain(), and the last of checked_index().
  std::string add_check(const Check& check);

  /// Sets scratch memory aside, and returns an expression for its address.
  std::string add_scratch(std::string_view type, int64_t bytes);

  Source finish(std::string name) &&;

 private:
  bool may_be_shared(size_t buffer) const;

  const Primitive& primitive_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  Source source_;
};

}  // namespace graphrun::cuda
