// The kernels that share out whole rows, or stretches of a flat result.
#include <algorithm>

#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

KernelPointer compile_primitive(const Softmax& softmax, const KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const int64_t length = x.shape.back();
  const int64_t row_bytes = length * size_of(x.dtype);
  const SoftmaxLoop loop = softmax_loop(x.dtype);
  const Work work(request, x.count() / length, length * info(Function::exp).cost);
  return make_kernel("softmax", work, [=](std::byte* const* buffers, int64_t row, std::byte* /*scratch*/) {
    loop(softmax, buffers[0] + row * row_bytes, buffers[1] + row * row_bytes, length);
  });
}

KernelPointer compile_primitive(const Normalize& normalize, const KernelRequest& request) {
  constexpr int64_t cost = 6;
  const Operand& x = request.inputs[0];
  const int64_t length = x.shape.back();
  const int64_t row_bytes = length * size_of(x.dtype);
  const size_t inputs = request.inputs.size();
  const NormalizeLoop loop = normalize_loop(x.dtype);
  const Work work(request, x.count() / length, length * cost);
  return make_kernel("normalize", work, [=](std::byte* const* buffers, int64_t row, std::byte* /*scratch*/) {
    loop(normalize, buffers[0] + row * row_bytes, inputs > 1 ? buffers[1] : nullptr,
         inputs > 2 ? buffers[2] : nullptr, buffers[inputs] + row * row_bytes, length);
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
