// What cuBLASLt or cuDNN is asked to do in one call.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "core/device/kernel.h"

namespace graphrun::cuda {

/// The most that a library asks of an address. Scratch memory and packed constants have it.
inline constexpr int64_t full_alignment = 256;

/// What the libraries' kernels need in order to load whole vectors.
inline constexpr int64_t vector_alignment = 16;

/// The largest power of two, up to full_alignment, that divides the address of the first element.
inline int64_t alignment_of(const Operand& operand) {
  return std::clamp(operand.alignment & -operand.alignment, size_of(operand.dtype), full_alignment);
}

/// result = gelu(scale * product(a, b) + residual + bias), summed in float32, or in float64 if the factors
/// are. The result is dense, with its channels innermost: a MatMul's columns, or a Conv's filters.
struct LibraryCall {
  /// The buffers of the call's kernel. Those of absent operands are null.
  enum Buffer : uint8_t { a_buffer, b_buffer, result_buffer, residual_buffer, bias_buffer };

  Operand a;
  Operand b;
  Operand result;
  std::optional<Operand> residual;  ///< Of the result's type and layout.
  std::optional<Operand> bias;      ///< Of the result's type, with one element for each channel and no gaps.
  double scale = 1;
  bool gelu = false;  ///< Its tanh form.
  bool tf32 = false;  ///< Factors of float32 may be rounded to 10 bits.

  /// " + bias", and so on: what it does beyond the product, for a kernel's name.
  std::string extras() const {
    return std::string(scale != 1 ? " * scale" : "") + (residual ? " + residual" : "") +
           (bias ? " + bias" : "") + (gelu ? ", then gelu_tanh" : "");
  }
};

/// A library cannot do what it was asked, and something else may. The message is the reason.
class Declined : public Error {
 public:
  explicit Declined(const std::string& reason) : Error(Fault::run_failed, reason) {}
};

}  // namespace graphrun::cuda
