// The parts of a named kernel, each of which works on a few rows in a thread's scratch memory.
#pragma once

#include <optional>

#include "devices/cpu/epilogue.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/tile_program.h"

namespace graphrun::cpu {

/// A part's operands, as if it were a kernel of its own.
struct PartOperands {
  const Fused* fused;
  std::vector<Operand> inputs;
  Operand result;  ///< With its channels innermost, and no gaps.
  /// Input k is the kernel's buffer `first_buffer` + k; but after the first part, input 0 has no buffer.
  size_t first_buffer;
};

std::vector<PartOperands> operands_of_parts(const KernelRequest& request);

/// The steps of a part: after its product, or for an element-wise part, on its first input.
class PartSteps {
 public:
  /// At most `most_rows` are done at once.
  PartSteps(const PartOperands& part, int64_t most_rows);

  int64_t scratch_bytes() const {
    return program_ ? pointer_bytes_ + program_->lane_bytes + product_bytes_ : 0;
  }

  /// Finishes `rows` rows from `row` on in `out`. `multiply` is told where to put the product.
  void run(std::byte* const* buffers, int64_t row, int64_t rows, Plane<float> out, std::byte* scratch,
           FunctionRef<void(const Target&)> multiply) const;

  /// For an element-wise part. `in` and `out` are apart, and have no gaps.
  void run(std::byte* const* buffers, int64_t row, int64_t rows, const float* in, float* out,
           std::byte* scratch) const;

 private:
  PartSteps(const PartOperands& part, int64_t most_rows, std::span<const PostOp> post_ops);

  size_t first_buffer_;
  size_t inputs_;
  size_t source_;  ///< The input from which the program loads the rows.
  Epilogue epilogue_;
  std::optional<TileProgram> program_;  ///< For the steps that the epilogue leaves.
  int64_t pointer_bytes_;
  int64_t product_bytes_;
};

/// Hands out consecutive parts of a thread's scratch memory.
class LaneLayout {
 public:
  /// The part's offset.
  int64_t add_bytes(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + round_up(bytes, buffer_alignment));
  }
  int64_t add_floats(int64_t count) { return add_bytes(checked_mul(count, sizeof(float))); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace graphrun::cpu
