// Chooses the kernel for a MatMul.
#include <fmt/format.h>

#include <algorithm>

#include "core/ir/scalar_math.h"
#include "devices/cpu/products/block_panels.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/products/strip_gemm.h"
#include "devices/cpu/simd/loops.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {
namespace {

struct Batch {
  Matrices matrices;
  int64_t count;
  Walk a;  ///< `a` and `b` give the offset at which each matrix starts.
  Walk b;
};

/// Leading axes along which b stays the same become more rows of a, where the strides allow.
Batch batch_of(const Operand& a, const Operand& b) {
  size_t axes = a.shape.size() - 2;
  const size_t b_axes = b.shape.size() - 2;
  Matrices x{.m = a.shape[axes],
             .n = b.shape.back(),
             .k = a.shape.back(),
             .a_row_stride = a.strides[axes],
             .a_stride = a.strides.back(),
             .b_row_stride = b.strides[b_axes],
             .b_stride = b.strides.back()};
  const Strides b_strides = b_axes == 0 ? Strides(axes) : b.strides;
  for (; axes > 0; --axes) {
    const size_t axis = axes - 1;
    if (a.shape[axis] == 1) continue;
    if (b_strides[axis] != 0 || (x.m > 1 && a.strides[axis] != x.m * x.a_row_stride)) break;
    if (x.m == 1) x.a_row_stride = a.strides[axis];
    x.m *= a.shape[axis];
  }
  const auto shape = std::span(a.shape).first(axes);
  return {x, element_count(shape), Walk(shape, a.strides), Walk(shape, b_strides)};
}

/// Computes a row of the result at a time. T is unsigned, so that overflow wraps.
template <typename T>
KernelPointer compile_rows(const Batch& batch, const KernelRequest& request) {
  const Matrices x = batch.matrices;
  const size_t result = request.inputs.size();
  const Work work(request, batch.count * x.m, 8 * x.n * x.k);
  return make_kernel("rows", work, [=](std::byte* const* buffers, int64_t row, std::byte* /*scratch*/) {
    const T* a = as<T>(buffers[0]) + batch.a.offset_of(row / x.m) + row % x.m * x.a_row_stride;
    const T* b = as<T>(buffers[1]) + batch.b.offset_of(row / x.m);
    T* out = as<T>(buffers[result]) + row * x.n;
    std::fill_n(out, x.n, T{0});
    for (int64_t k = 0; k < x.k; ++k) {
      const T factor = a[k * x.a_stride];
      const T* b_row = b + k * x.b_row_stride;
      for (int64_t j = 0; j < x.n; ++j) out[j] = scalar::multiply_add(factor, b_row[j * x.b_stride], out[j]);
    }
  });
}

/// An item is a band of rows by a strip of columns.
KernelPointer compile_wide(const Batch& batch, const KernelRequest& request) {
  constexpr int64_t band_rows = 192;
  const Matrices x = batch.matrices;
  const size_t result = request.inputs.size();
  const int64_t size = size_of(request.inputs[0].dtype);
  const WideProductLoop loop = wide_product_loop(request.inputs[0].dtype);
  const int64_t bands = ceil_div(x.m, band_rows);
  const int64_t strips = ceil_div(x.n, loop.strip);
  const Work work(request, batch.count * bands * strips, x.m / bands * loop.strip * x.k,
                  WideProductLoop::most_depth * loop.strip * size);
  return make_kernel("wide product", work, [=](std::byte* const* buffers, int64_t item, std::byte* scratch) {
    const int64_t matrix = item / strips / bands;
    const int64_t band = item / strips % bands;
    const int64_t top = x.m * band / bands;
    const int64_t column = item % strips * loop.strip;
    loop.run({buffers[0] + ((batch.a.offset_of(matrix) + (top * x.a_row_stride)) * size), x.a_row_stride,
              x.a_stride},
             {buffers[1] + ((batch.b.offset_of(matrix) + (column * x.b_stride)) * size), x.b_row_stride,
              x.b_stride},
             {buffers[result] + (((((matrix * x.m) + top) * x.n) + column) * size), x.n, 1},
             (x.m * (band + 1) / bands) - top, std::min(loop.strip, x.n - column), x.k, scratch);
  });
}

GemmLayout layout_of(const Batch& batch) {
  const Matrices& x = batch.matrices;
  return {.matrices = batch.count,
          .rows = x.m,
          .columns = x.n,
          .a_matrices = batch.a,
          .a_rows = Walk(Shape{x.m}, Strides{x.a_row_stride}),
          .a_terms = {{0, x.k}},
          .a_stride = x.a_stride,
          .b_matrices = batch.b,
          .b_terms = {{0, x.k}},
          .b_term_stride = x.b_row_stride,
          .b_stride = x.b_stride};
}

class StripMatMul final : public Kernel {
 public:
  StripMatMul(const Batch& batch, const HeadRequest& request) : product_(layout_of(batch), request) {}

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    product_.run(as<float>(buffers[0]), buffers, workspace);
  }

  std::string name() const override { return fmt::format("product, {}", product_.weights_name()); }
  int64_t scratch_bytes() const override { return product_.scratch_bytes(); }
  int64_t packed_bytes(size_t input) const override { return input == 1 ? product_.packed_bytes() : 0; }

 private:
  StripGemm product_;
};

/// Returns true for the shapes on which oneDNN was measured to be faster than StripMatMul.
bool suits_onednn(const Batch& batch, bool constant_b) {
  constexpr int64_t small = 8192;
  constexpr int64_t shallow = 8;
  const Matrices& x = batch.matrices;
  if (batch.count > 1) return false;
  // A single column fills one lane of our vectors, unless they can lie along the terms.
  if (x.n == 1) return x.a_stride != 1 && x.m * x.k > small;
  // While b fits in the first-level cache, oneDNN cannot win back the microsecond that its call takes.
  if (x.k * x.n <= small || x.k <= shallow) return false;
  // If b is new on every run, packing it a block at a time pays only over many rows.
  return x.a_stride != 1 || (!constant_b && x.m < 128);
}

}  // namespace

GemmLayout layout_of_matmul(const Operand& a, const Operand& b) { return layout_of(batch_of(a, b)); }

Product compile_head(const MatMul& /*product*/, const HeadRequest& request) {
  const Batch batch = batch_of(request.inputs[0], request.inputs[1]);
  const DType dtype = request.inputs[0].dtype;
  if (dtype != DType::float32 && size_of(dtype) >= 4 && batch.matrices.k > 0)
    return {compile_wide(batch, request)};
  if (dtype != DType::float32 || batch.matrices.k == 0)
    return {with_bits(dtype, [&]<typename T>() { return compile_rows<T>(batch, request); })};
  if (const auto format = BlockPanels::as_bfloat16(request, block_weight_loops().width))
    return compile_head(*format, request);
  if (suits_onednn(batch, static_cast<bool>(request.inputs[1].constant))) {
    if (auto product = onednn_head(batch.matrices, request)) return std::move(*product);
  }
  return {std::make_unique<StripMatMul>(batch, request), request.post_ops.size()};
}

}  // namespace graphrun::cpu
