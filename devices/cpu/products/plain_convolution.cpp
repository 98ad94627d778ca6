// This kernel computes the convolutions that have no faster one.
#include "core/ir/scalar_math.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/taps.h"

namespace graphrun::cpu {
namespace {

/// T is a floating-point type, or an unsigned integer so that overflow wraps.
template <typename T>
KernelPointer compile_sums(const Conv& conv, const KernelRequest& request) {
  const Operand& w = request.inputs[1];
  const Taps taps(conv.window, Shape(w.shape.begin() + 2, w.shape.end()), std::span(w.strides).subspan(2),
                  request.inputs[0], request.outputs[0].shape);
  const int64_t filters = w.shape[0];
  const int64_t depth = w.shape[1];
  const int64_t filter_stride = w.strides[0];
  const int64_t depth_stride = w.strides[1];
  const int64_t group_size = filters / conv.groups;
  const size_t result = request.inputs.size();
  const Work work(request, request.outputs[0].count() / filters, 16 * w.count(),
                  2 * taps.most() * int64_t{sizeof(int64_t)});
  return make_kernel("plain convolution", work,
                     [=](std::byte* const* buffers, int64_t place, std::byte* scratch) {
                       auto* in_data = as<int64_t>(scratch);
                       int64_t* in_weights = in_data + taps.most();
                       const int64_t count = taps.list(place, in_data, in_weights).on_data;
                       for (int64_t filter = 0; filter < filters; ++filter) {
                         T sum = 0;
                         for (int64_t tap = 0; tap < count; ++tap) {
                           const T* x = as<T>(buffers[0]) + in_data[tap] + filter / group_size * depth;
                           const T* weights = as<T>(buffers[1]) + in_weights[tap] + filter * filter_stride;
                           for (int64_t c = 0; c < depth; ++c)
                             sum = scalar::multiply_add(x[c], weights[c * depth_stride], sum);
                         }
                         as<T>(buffers[result])[place * filters + filter] = sum;
                       }
                     });
}

}  // namespace

KernelPointer compile_plain(const Conv& conv, const KernelRequest& request) {
  const DType dtype = request.inputs[0].dtype;
  if (dtype == DType::float32) return compile_sums<float>(conv, request);
  if (dtype == DType::float64) return compile_sums<double>(conv, request);
  return with_bits(dtype, [&]<typename T>() { return compile_sums<T>(conv, request); });
}

}  // namespace graphrun::cpu
