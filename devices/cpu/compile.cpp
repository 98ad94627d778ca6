#include "devices/cpu/compile.h"

#include "core/base/overloaded.h"
#include "devices/cpu/kernels.h"

namespace graphrun::cpu {

std::unique_ptr<Kernel> compile(const KernelRequest& request, const Loader& loader) {
  return match(
      request.primitive,
      [&](const Fused& fused) {
        if (!std::holds_alternative<std::monostate>(fused.head))
          return compile_with_head(fused, request, loader);
        return fused.tail ? compile_reduction(fused, request) : compile_elementwise(fused, request);
      },
      [&](const DepthwiseBlock& block) { return compile_depthwise_block(block, request, loader); },
      [&](const auto& kind) -> KernelPointer {
        if constexpr (requires { compile_primitive(kind, request); }) return compile_primitive(kind, request);
        GRAPHRUN_UNREACHABLE();
      });
}

}  // namespace graphrun::cpu
