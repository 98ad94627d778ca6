// Clusters with neither a head nor a tail.
#include <algorithm>

#include "devices/cpu/kernels.h"
#include "devices/cpu/tile_program.h"

namespace graphrun::cpu {
namespace {

/// One function of dense operands, on one thread. A graph may have thousands, so it is small.
class SingleLoop final : public Kernel {
 public:
  /// `buffers` are those of the three arguments and of the result.
  SingleLoop(MapLoop loop, int64_t count, std::array<uint32_t, 4> buffers)
      : loop_(loop), count_(count), buffers_(buffers) {}

  void run(std::byte* const* buffers, const Workspace& /*workspace*/) override {
    loop_(buffers[buffers_[0]], buffers[buffers_[1]], buffers[buffers_[2]], buffers[buffers_[3]], count_, 0);
  }

  std::string name() const override { return "loop"; }

 private:
  MapLoop loop_;
  int64_t count_;
  std::array<uint32_t, 4> buffers_;
};

bool is_dense(const Operand& operand) { return is_row_major(operand.shape, operand.strides); }

/// Null unless the cluster, which has one result, is loads and then a function that cannot fail.
KernelPointer compile_single_loop(const Fused& fused, const KernelRequest& request) {
  const Step& step = fused.steps.back();
  const auto is_load = [](const Step& other) { return other.kind == Step::Kind::load; };
  if (step.kind != Step::Kind::apply || fused.results[0].step != std::ssize(fused.steps) - 1 ||
      !std::all_of(fused.steps.begin(), fused.steps.end() - 1, is_load) || !is_dense(request.outputs[0])) {
    return nullptr;
  }
  const FunctionInfo& function = info(step.function);
  const int64_t count = request.outputs[0].count();
  if (request.threads > 1 && count * function.cost > Work::worth_a_thread) return nullptr;
  std::array<uint32_t, 4> buffers = {0, 0, 0, static_cast<uint32_t>(request.inputs.size())};
  for (int k = 0; k < function.arity; ++k) {
    buffers[k] = fused.steps[step.args[k]].args[0];
    if (!is_dense(request.inputs[buffers[k]])) return nullptr;
  }
  const DType argument = fused.steps[step.args[function.arity - 1]].dtype;
  const MapLoop loop = map_loop(step.function, argument, step.dtype);
  if (loop == nullptr || can_fail(step.function, argument)) return nullptr;
  return std::make_unique<SingleLoop>(loop, count, buffers);
}

KernelPointer compile_special_case(const Fused& fused, const KernelRequest& request) {
  if (fused.results.size() != 1) return nullptr;
  if (fused.steps.size() == 1 && fused.steps[0].kind == Step::Kind::load) {
    return compile_copy(fused.steps[0].args[0], request);
  }
  return compile_single_loop(fused, request);
}

}  // namespace

KernelPointer compile_elementwise(const Fused& fused, const KernelRequest& request) {
  if (KernelPointer kernel = compile_special_case(fused, request)) return kernel;
  TileProgram program = compile_tiles(fused, request, choose_traversal(fused, request));
  const int64_t count = request.outputs[0].count();
  const Work work(request, ceil_div(count, program.tile), program.tile * program.cost, program.lane_bytes);
  return make_kernel(
      "tiles", work.scratch_bytes(),
      [work, count, program = std::move(program)](std::byte* const* buffers, const Workspace& workspace) {
        work.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
          TileRunner runner(program, buffers, scratch);
          for (int64_t tile = begin; tile < end && !workspace.cancellation.requested(); ++tile) {
            const int64_t start = tile * program.tile;
            runner.run(start, std::min(program.tile, count - start));
          }
        });
      });
}

}  // namespace graphrun::cpu
