// A thread takes whole matrices, and eliminates a copy of each in its scratch memory.
#include <algorithm>

#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {
namespace {

template <typename T>
KernelPointer compile_determinants(const KernelRequest& request) {
  const int64_t n = request.inputs[0].shape.back();
  const int64_t pitch = round_up(n, buffer_alignment / int64_t{sizeof(T)});
  const EliminationLoop eliminate = elimination_loop(dtype_of<T>());
  const CopyLoop copy = copy_loop(dtype_of<T>());
  const Work work(request, request.outputs[0].count(), n * n * (n + 64), n * pitch * int64_t{sizeof(T)});
  return make_kernel("determinant", work.scratch_bytes(),
                     [=](std::byte* const* buffers, const Workspace& workspace) {
                       work.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
                         // What follows each row is computed too, and must not start as slow denormals.
                         std::fill_n(as<T>(scratch), n * pitch, T{0});
                         for (int64_t matrix = begin; matrix < end; ++matrix) {
                           copy({buffers[0] + (matrix * n * n * sizeof(T)), n, 1}, {scratch, pitch, 1}, n, n);
                           double product = 1;
                           for (int64_t k = 0; k < n && !workspace.cancellation.requested(); ++k)
                             product *= eliminate(scratch, n, pitch, k);
                           as<T>(buffers[1])[matrix] = static_cast<T>(product);
                         }
                       });
                     });
}

}  // namespace

KernelPointer compile_primitive(const Determinant& /*determinant*/, const KernelRequest& request) {
  return request.inputs[0].dtype == DType::float32 ? compile_determinants<float>(request)
                                                   : compile_determinants<double>(request);
}

}  // namespace graphrun::cpu
