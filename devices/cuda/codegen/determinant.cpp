// A block of threads takes one matrix at a time, and eliminates a copy of it in scratch memory.
#include <algorithm>

#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

// Every thread finds the pivot for itself.
constexpr std::string_view eliminate = R"(
    const Index n = $side, member = threadIdx.x;
    $T* const a = $copies + Index(blockIdx.x) * n * n;
    for (Index matrix = blockIdx.x; matrix < $count; matrix += $blocks) {
      for (Index at = member; at < n * n; at += $threads) a[at] = in0[matrix * n * n + at];
      __syncthreads();
      double product = 1;
      for (Index k = 0; k < n; ++k) {
        Index chosen = k;
        for (Index i = k + 1; i < n; ++i) chosen = fabs$f(a[i * n + k]) > fabs$f(a[chosen * n + k]) ? i : chosen;
        const $T pivot = a[chosen * n + k];
        product *= chosen == k ? pivot : -pivot;
        __syncthreads();
        for (Index j = k + member; j < n; j += $threads) {
          const $T other = a[chosen * n + j];
          a[chosen * n + j] = a[k * n + j];
          a[k * n + j] = other;
        }
        __syncthreads();
        const Index rest = n - k - 1;
        for (Index at = member; at < rest * rest; at += $threads) {
          const Index i = k + 1 + at / rest, j = k + 1 + at % rest;
          a[i * n + j] -= a[i * n + k] / (pivot == 0 ? $T(1) : pivot) * a[k * n + j];
        }
        __syncthreads();
      }
      if (member == 0) out0[matrix] = $T(product);
    })";

}  // namespace

std::string write(const Determinant& /*determinant*/, Module& module) {
  constexpr int64_t most_blocks = 4096;
  constexpr int64_t small_side = 16;
  const Buffer& x = module.inputs()[0];
  const int64_t side = x.shape.back();
  const int64_t count = module.outputs()[0].count();
  const Grid grid{.blocks = std::min(count, most_blocks),
                  .threads = side <= small_side ? warp_threads : block_threads};
  const int64_t bytes = grid.blocks * std::max<int64_t>(side * side, 1) * size_of(x.dtype);
  const Bindings names = {{"T", type_name(x.dtype)},
                          {"f", x.dtype == DType::float32 ? "f" : ""},
                          {"side", sized(side)},
                          {"count", sized(count)},
                          {"blocks", sized(grid.blocks)},
                          {"threads", grid.threads},
                          {"copies", module.add_scratch(type_name(x.dtype), bytes)}};
  module.add_kernel("determinant", grid, expand(eliminate, names));
  return "determinant";
}

}  // namespace graphrun::cuda
