// These kernels run element-wise clusters, which have neither a head nor a tail.
#include <algorithm>

#include "devices/cpu/kernels.h"
#include "devices/cpu/tiles/tile_program.h"

namespace graphrun::cpu {
namespace {

/// Applies one function to dense operands, on one thread. A graph may have thousands, so the class is small.
class SingleLoop final : public Kernel {
 public:
  /// `buffers` holds the buffer numbers of the three arguments and of the result.
  SingleLoop(MapLoop loop, int64_t count, std::array<uint32_t, 4> buffers)
      : loop_(loop), count_(count), buffers_(buffers) {}

  void run(std::byte* const* buffers, const Workspace& /*workspace*/) const override {
    loop_(buffers[buffers_[0]], buffers[buffers_[1]], buffers[buffers_[2]], buffers[buffers_[3]], count_, 0);
  }

  std::string name() const override { return "loop"; }

 private:
  MapLoop loop_;
  int64_t count_;
  std::array<uint32_t, 4> buffers_;
};

bool is_dense(const Operand& operand) { return is_row_major(operand.shape, operand.strides); }

/// Returns null unless the step applies a function that cannot fail and has a loop for its type.
MapLoop infallible_loop(const Fused& fused, const Step& step) {
  if (step.kind != Step::Kind::apply) return nullptr;
  const DType argument = fused.steps[step.args[info(step.function).arity - 1]].dtype;
  return can_fail(step.function, argument) ? nullptr : map_loop(step.function, argument, step.dtype);
}

/// Returns null unless the cluster, which has one result, is loads and then a function that cannot fail.
KernelPointer compile_single_loop(const Fused& fused, const KernelRequest& request) {
  const Step& step = fused.steps.back();
  const auto is_load = [](const Step& other) { return other.kind == Step::Kind::load; };
  const MapLoop loop = infallible_loop(fused, step);
  if (loop == nullptr || fused.results[0].step != std::ssize(fused.steps) - 1 ||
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
  return std::make_unique<SingleLoop>(loop, count, buffers);
}

/// Runs a cluster of a few elements, such as a loop's counter and its test. Setting up tiles would take
/// longer than the arithmetic.
class ShortProgram final : public Kernel {
 public:
  static constexpr int64_t most_elements = 64;
  static constexpr int64_t register_bytes = most_elements * sizeof(double);

  /// A place is the number of a buffer, or ~k for register k of the scratch memory.
  struct Call {
    MapLoop loop;
    std::array<int, 4> places;  ///< The three arguments and the result.
  };

  ShortProgram(std::vector<Call> calls, int64_t count) : calls_(std::move(calls)), count_(count) {}

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    const auto at = [&](int place) {
      return place >= 0 ? buffers[place] : workspace.scratch + ~place * register_bytes;
    };
    for (const auto& [loop, places] : calls_)
      loop(at(places[0]), at(places[1]), at(places[2]), at(places[3]), count_, 0);
  }

  std::string name() const override { return "loops"; }
  int64_t scratch_bytes() const override { return std::ssize(calls_) * register_bytes; }

 private:
  std::vector<Call> calls_;
  int64_t count_;
};

/// Returns null unless all the operands are small and dense, and all the steps are loads or functions that
/// cannot fail.
KernelPointer compile_short_program(const Fused& fused, const KernelRequest& request) {
  const int64_t count = request.outputs[0].count();
  if (count > ShortProgram::most_elements || !std::ranges::all_of(request.inputs, is_dense) ||
      !std::ranges::all_of(request.outputs, is_dense)) {
    return nullptr;
  }
  std::vector<ShortProgram::Call> calls;
  std::vector<int> places;
  size_t stored = 0;
  for (const Step& step : fused.steps) {
    if (step.kind == Step::Kind::load) {
      places.push_back(step.args[0]);
      continue;
    }
    const MapLoop loop = infallible_loop(fused, step);
    if (loop == nullptr) return nullptr;
    const auto result =
        std::ranges::find(fused.results, std::ssize(places), &Fused::Result::step) - fused.results.begin();
    const bool is_result = result < std::ssize(fused.results);
    stored += is_result ? 1 : 0;
    places.push_back(static_cast<int>(is_result ? std::ssize(request.inputs) + result : ~std::ssize(calls)));
    ShortProgram::Call& call = calls.emplace_back(ShortProgram::Call{loop, {0, 0, 0, places.back()}});
    for (int k = 0; k < info(step.function).arity; ++k) call.places[k] = places[step.args[k]];
  }
  return stored == fused.results.size() ? std::make_unique<ShortProgram>(std::move(calls), count) : nullptr;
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
  if (KernelPointer kernel = compile_short_program(fused, request)) return kernel;
  TileProgram program = compile_tiles(fused, request, choose_traversal(fused, request));
  const int64_t count = request.outputs[0].count();
  const int64_t row = program.row != 0 ? program.row : count;
  const int64_t row_tiles = ceil_div(row, program.tile);
  const Work work(request, count / row * row_tiles, program.tile * program.cost, program.lane_bytes);
  return make_kernel(
      "tiles", work.scratch_bytes(),
      [=, program = std::move(program)](std::byte* const* buffers, const Workspace& workspace) {
        work.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
          TileRunner runner(program, buffers, scratch);
          for (int64_t tile = begin; tile < end && !workspace.cancellation.requested(); ++tile) {
            const int64_t column = tile % row_tiles * program.tile;
            runner.run((tile / row_tiles * row) + column, std::min(program.tile, row - column));
          }
        });
      });
}

}  // namespace graphrun::cpu
