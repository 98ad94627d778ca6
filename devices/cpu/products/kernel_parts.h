// Each part of a named kernel works on a few rows at a time, in a thread's scratch memory.
#pragma once

#include <optional>

#include "devices/cpu/kernels.h"
#include "devices/cpu/products/epilogue.h"
#include "devices/cpu/tiles/tile_program.h"

namespace graphrun::cpu {

/// Describes a part's operands as if the part were a kernel of its own.
struct PartOperands {
  const Fused* fused;
  std::vector<Operand> inputs;
  Operand result;  ///< The result is dense, with its channels innermost.
  /// Input k is the kernel's buffer `first_buffer` + k; but after the first part, input 0 has no buffer.
  size_t first_buffer;
};

std::vector<PartOperands> operands_of_parts(const KernelRequest& request);

/// Runs the steps of a part on the result of its head, or on its first input if it has no head.
class PartSteps {
 public:
  /// No call of run() may ask for more than `most_rows` rows.
  PartSteps(const PartOperands& part, int64_t most_rows);

  int64_t scratch_bytes() const {
    return program_ ? pointer_bytes_ + program_->lane_bytes + product_bytes_ : 0;
  }

  /// Computes rows [row, row + rows) into `out`. `multiply` must write the head's result to its target.
  void run(std::byte* const* buffers, int64_t row, int64_t rows, Plane<float> out, std::byte* scratch,
           FunctionRef<void(const Target&)> multiply) const;

  /// Runs a part that has no head. `in` and `out` are dense, and do not overlap.
  void run(std::byte* const* buffers, int64_t row, int64_t rows, const float* in, float* out,
           std::byte* scratch) const;

 private:
  PartSteps(const PartOperands& part, int64_t most_rows, std::span<const PostOp> post_ops);

  size_t first_buffer_;
  size_t inputs_;
  size_t source_;  ///< The input from which the program loads the rows.
  Epilogue epilogue_;
  std::optional<TileProgram> program_;  ///< Runs the steps that the epilogue leaves.
  int64_t pointer_bytes_;
  int64_t product_bytes_;
};

/// Hands out consecutive regions of a thread's scratch memory.
class ScratchLayout {
 public:
  /// Reserves a region, and returns its offset.
  int64_t add_bytes(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + round_up(bytes, buffer_alignment));
  }
  int64_t add_floats(int64_t count) { return add_bytes(checked_mul(count, sizeof(float))); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace graphrun::cpu
