// A cluster's head as a kernel of its own, which may take on some of the steps that follow it.
#pragma once

#include <optional>
#include <vector>

#include "devices/cpu/epilogue.h"
#include "devices/cpu/kernels.h"

namespace graphrun::cpu {

struct Product {
  KernelPointer kernel;
  size_t post_ops = 0;  ///< How many of those offered it does.
};

/// The factors are the request's first two inputs, and its only output is the product: row-major for a
/// MatMul, and channels-last for a Conv.
struct ProductRequest : KernelRequest {
  std::span<const PostOp> post_ops;
  const Loader& loader;
};

Product compile_product(const MatMul& product, const ProductRequest& request);
Product compile_product(const Conv& conv, const ProductRequest& request);

/// Any convolution of any type, slowly.
KernelPointer compile_plain(const Conv& conv, const KernelRequest& request);

// For float32 convolutions by constant weights, with no empty factor. They do all the post-ops, and give null
// for a convolution that does not suit them.

KernelPointer compile_depthwise(const Conv& conv, const ProductRequest& request);
KernelPointer compile_winograd(const Conv& conv, const ProductRequest& request);

/// One product of matrices: a[m, k] by b[k, n].
struct Matrices {
  int64_t m, n, k;
  int64_t a_row_stride, a_stride;
  int64_t b_row_stride, b_stride;
};

// For float32 factors that are not empty. They give nothing where oneDNN has no fast kernel.

std::optional<Product> onednn_product(const Matrices& matrices, const ProductRequest& request);
std::optional<Product> onednn_product(const Conv& conv, const ProductRequest& request);

}  // namespace graphrun::cpu
