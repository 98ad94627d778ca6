// Softmax and Normalize give each thread whole rows, and Random gives it ranges of the flat result.
#include <algorithm>
#include <bit>

#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

namespace {

/// Makes a kernel that calls body(buffers, the offset in bytes, the number of rows) for groups of its first
/// input's rows.
template <typename Body>
KernelPointer make_row_kernel(std::string_view name, const KernelRequest& request, int64_t cost, Body body) {
  const Operand& x = request.inputs[0];
  const int64_t length = x.shape.back();
  const int64_t rows = x.count() / length;
  const auto group = static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(4096 / length, 1)));
  const int64_t row_bytes = length * size_of(x.dtype);
  return make_kernel(name, Work(request, ceil_div(rows, group), group * length * cost),
                     [=](std::byte* const* buffers, int64_t item, std::byte* /*scratch*/) {
                       body(buffers, item * group * row_bytes, std::min(group, rows - item * group));
                     });
}

}  // namespace

KernelPointer compile_primitive(const Softmax& softmax, const KernelRequest& request) {
  const int64_t length = request.inputs[0].shape.back();
  const SoftmaxLoop loop = softmax_loop(request.inputs[0].dtype);
  return make_row_kernel("softmax", request, info(Function::exp).cost,
                         [=](std::byte* const* buffers, int64_t offset, int64_t rows) {
                           loop(softmax, buffers[0] + offset, buffers[1] + offset, rows, length);
                         });
}

KernelPointer compile_primitive(const Normalize& normalize, const KernelRequest& request) {
  constexpr int64_t cost = 6;
  const int64_t length = request.inputs[0].shape.back();
  const size_t inputs = request.inputs.size();
  const NormalizeLoop loop = normalize_loop(request.inputs[0].dtype);
  return make_row_kernel("normalize", request, cost,
                         [=](std::byte* const* buffers, int64_t offset, int64_t rows) {
                           loop(normalize, buffers[0] + offset, inputs > 1 ? buffers[1] : nullptr,
                                inputs > 2 ? buffers[2] : nullptr, buffers[inputs] + offset, rows, length);
                         });
}

KernelPointer compile_primitive(const Random& random, const KernelRequest& request) {
  constexpr int64_t stretch = 1024;
  constexpr int64_t cost = 100;
  const int64_t count = request.outputs[0].count();
  const Work work(request, ceil_div(count, stretch), stretch * cost);
  return make_kernel("philox", work, [=](std::byte* const* buffers, int64_t item, std::byte* /*scratch*/) {
    const int64_t first = item * stretch;
    fill_random(random.distribution, random.key, *as<uint64_t>(buffers[0]), first,
                std::span(as<float>(buffers[1]) + first, std::min(stretch, count - first)));
  });
}

}  // namespace graphrun::cpu
