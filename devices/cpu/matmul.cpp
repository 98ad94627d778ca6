// Matrix products: oneDNN for most large float32 ones, and our own loops for the rest.
#include <algorithm>

#include "core/ir/scalar_math.h"
#include "devices/cpu/product.h"
#include "devices/cpu/simd/loops.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {
namespace {

struct Batch {
  Matrices matrices;
  int64_t count;
  Walk a;  ///< Where each matrix starts.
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

/// A row of the result at a time. T is double, or unsigned so that it wraps.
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

/// float32, by panels of b's columns. An item of work is some rows of one panel of one matrix.
class PanelProduct final : public Kernel {
 public:
  PanelProduct(const Batch& batch, const KernelRequest& request)
      : batch_(batch),
        x_(batch.matrices),
        result_(request.inputs.size()),
        panels_(ceil_div(x_.n, loop_.width)),
        rows_(std::min(x_.m, 8 * loop_.height)),
        chunks_(ceil_div(x_.m, rows_)),
        packs_(x_.b_stride != 1 || x_.n % loop_.lanes != 0 ||
               (x_.b_row_stride > 2 * loop_.width && x_.m >= 4 * loop_.height)),
        work_(request, batch.count * panels_ * chunks_, rows_ * std::min(x_.n, loop_.width) * x_.k / 2,
              packs_ ? x_.k * loop_.width * int64_t{sizeof(float)} : 0) {}

  void run(std::byte* const* buffers, const Workspace& workspace) override {
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end && !workspace.cancellation.requested();) {
        const int64_t chunk = item % chunks_;
        const int64_t count = std::min(chunks_ - chunk, end - item);
        multiply(buffers, item / chunks_, chunk * rows_, std::min((chunk + count) * rows_, x_.m), scratch);
        item += count;
      }
    });
  }

  std::string name() const override { return "panels"; }
  int64_t scratch_bytes() const override { return work_.scratch_bytes(); }

 private:
  void multiply(std::byte* const* buffers, int64_t panel, int64_t first_row, int64_t end_row,
                std::byte* scratch) const {
    const int64_t matrix = panel / panels_;
    const int64_t column = panel % panels_ * loop_.width;
    const int64_t n = std::min(loop_.width, x_.n - column);
    const Plane<const float> a{as<float>(buffers[0]) + batch_.a.offset_of(matrix), x_.a_row_stride,
                               x_.a_stride};
    const Plane<const float> b{as<float>(buffers[1]) + batch_.b.offset_of(matrix), x_.b_row_stride,
                               x_.b_stride};
    const Plane<float> out{as<float>(buffers[result_]) + matrix * x_.m * x_.n, x_.n, 1};
    loop_.run(a.at(first_row, 0), packs_ ? pack(b.at(0, column), n, scratch) : b.at(0, column),
              out.at(first_row, column), end_row - first_row, n, x_.k);
  }

  /// A copy in whole vectors, with no gaps between its rows: far-apart rows compete for a few cache sets.
  Plane<const float> pack(Plane<const float> panel, int64_t n, std::byte* scratch) const {
    const int64_t width = round_up(n, loop_.lanes);
    if (width != n) std::fill_n(as<float>(scratch), x_.k * width, 0.0F);
    copy_(panel.as<const std::byte>(), {scratch, width, 1}, x_.k, n);
    return {as<float>(scratch), width, 1};
  }

  PanelLoop loop_ = panel_loop();
  CopyLoop copy_ = copy_loop(DType::float32);
  Batch batch_;
  Matrices x_;
  size_t result_;
  int64_t panels_;
  int64_t rows_;
  int64_t chunks_;
  bool packs_;
  Work work_;
};

/// Where oneDNN measures faster than PanelProduct.
bool suits_onednn(const Batch& batch, bool constant_b) {
  constexpr int64_t small = 8192;
  const Matrices& x = batch.matrices;
  if (batch.count > 1) return false;
  // A single column fills one lane of our vectors.
  if (x.n == 1) return x.m * x.k > small;
  // While b fits in the first-level cache, oneDNN cannot win back the microsecond that its call takes.
  if (x.k * x.n <= small) return false;
  // If b is new on every run, packing it a panel at a time is as good, given enough rows to pay for that.
  return constant_b || x.a_stride != 1 || x.m < 128 || x.k > 2048;
}

}  // namespace

Product compile_product(const MatMul& /*product*/, const KernelRequest& request,
                        std::span<const PostOp> post_ops, Parallel& parallel) {
  const Batch batch = batch_of(request.inputs[0], request.inputs[1]);
  const DType dtype = request.inputs[0].dtype;
  if (dtype == DType::float64) return {compile_rows<double>(batch, request)};
  if (dtype != DType::float32)
    return {with_bits(dtype, [&]<typename T>() { return compile_rows<T>(batch, request); })};
  if (suits_onednn(batch, static_cast<bool>(request.inputs[1].constant))) {
    if (auto product = onednn_product(batch.matrices, request, post_ops, parallel))
      return std::move(*product);
  }
  return {std::make_unique<PanelProduct>(batch, request)};
}

}  // namespace graphrun::cpu
