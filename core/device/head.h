// Takes apart a cluster that has a head, for a device whose libraries compute the product and some of what
// follows it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/device/kernel.h"

namespace graphrun {

/// The axis of the head's result that holds a MatMul's columns or a Conv's filters.
int channel_axis(const Fused& fused);

/// The head's result, with its channels innermost.
Operand product_of(const Fused& fused, DType dtype);

bool reads_input(const Step& step, int input);

/// The strides that visit the operand's elements, in their row-major order, in another shape.
std::optional<Strides> strides_in(const Operand& operand, const Shape& shape);

/// Whether the two have the elements of each row-major position at the same offset.
bool laid_out_as(const Operand& operand, const Operand& other);

/// A function of the head's result so far, which is its first argument. A second argument is an input.
struct PostOp {
  /// How that input lies against the head's result.
  enum class Spread : uint8_t {
    scalar,
    channel,  ///< One element for each column of a MatMul or filter of a Conv, with a stride of 1.
    whole,    ///< Laid out as product_of() is.
  };
  Function function;
  int step = 0;  ///< The cluster's step that it stands for.
  size_t input = 0;
  Spread spread = Spread::scalar;  ///< The first of these that fits the input.
  bool casts_input = false;        ///< The input has another type, and is cast first.
};

bool spreads_as(const Fused& fused, const Operand& input, PostOp::Spread spread);

/// The steps that follow a cluster's head, for as long as nothing else needs the values on the way. Each
/// device takes as many of the first as its kernel or its library can do.
std::vector<PostOp> find_epilogue(const Fused& fused, std::span<const Operand> inputs);

/// The step whose value is known once these first post-ops are done.
int step_after(const Fused& fused, std::span<const PostOp> done);

/// The cluster that is left once the value of the step `done` can be loaded from `input`.
Fused rest_of(const Fused& fused, int done, int input);

}  // namespace graphrun
