// A cluster's head as a kernel of its own, which may take on some of the steps that follow it.
#pragma once

#include <optional>
#include <vector>

#include "devices/cpu/kernels.h"

namespace graphrun::cpu {

/// Arithmetic on the product so far, with an input as the second argument.
struct PostOp {
  enum class Spread : uint8_t {
    scalar,
    channel,  ///< One element for each column of a MatMul or filter of a Conv, with a stride of 1.
    whole,    ///< Laid out as the product is.
  };
  Function function;  ///< add, sub, mul or div.
  size_t input;
  Spread spread;
};

struct Product {
  KernelPointer kernel;
  size_t post_ops = 0;  ///< How many of those offered it does.
};

// In each request the factors are the first two inputs, and the only output is the product: row-major for
// a MatMul, and channels-last for a Conv. `parallel` packs the weights.

Product compile_product(const MatMul& product, const KernelRequest& request, std::span<const PostOp> post_ops,
                        Parallel& parallel);
Product compile_product(const Conv& conv, const KernelRequest& request, std::span<const PostOp> post_ops,
                        Parallel& parallel);

/// One product of matrices: a[m, k] by b[k, n].
struct Matrices {
  int64_t m, n, k;
  int64_t a_row_stride, a_stride;
  int64_t b_row_stride, b_stride;
};

// For float32 factors that are not empty. They give nothing where oneDNN has no fast kernel.

std::optional<Product> onednn_product(const Matrices& matrices, const KernelRequest& request,
                                      std::span<const PostOp> post_ops, Parallel& parallel);
std::optional<Product> onednn_product(const Conv& conv, const KernelRequest& request,
                                      std::span<const PostOp> post_ops, Parallel& parallel);

}  // namespace graphrun::cpu
