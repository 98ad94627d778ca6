// This kernel runs a depthwise convolution and the 1x1 convolutions next to it, a line at a time. Each thread
// keeps its last few expanded lines in a ring, so only lines at the ends of its range are computed twice.
#include <algorithm>

#include "devices/cpu/products/depthwise.h"
#include "devices/cpu/products/kernel_parts.h"
#include "devices/cpu/products/strip_gemm.h"

namespace graphrun::cpu {
namespace {

const Conv& conv_of(const PartOperands& part) { return std::get<Conv>(part.fused->head); }

class Pointwise {
 public:
  Pointwise(const PartOperands& part, int threads, const Loader& loader)
      : width_(part.result.shape.back()),
        weight_buffer_(part.first_buffer + 1),
        gemm_(part.result.shape[1], part.inputs[1].shape[1]),
        steps_(part, width_) {
    const Operand& w = part.inputs[1];
    const GemmLayout layout{
        .matrices = 1, .b_terms = {{0, w.shape[1]}}, .b_term_stride = w.strides[1], .b_stride = w.strides[0]};
    weights_ = pack_weights(layout, gemm_, w, threads, loader);
  }

  int64_t in_length() const { return width_ * gemm_.depth(); }
  int64_t out_length() const { return width_ * gemm_.columns(); }
  int64_t scratch_bytes() const { return steps_.scratch_bytes(); }

  int64_t packed_bytes(size_t input) const {
    return input == weight_buffer_ ? gemm_.packed_count() * int64_t{sizeof(float)} : 0;
  }

  /// Computes one line. Lines are numbered consecutively across the images of the batch.
  void run(std::byte* const* buffers, int64_t line, const float* in, float* out, std::byte* scratch) const {
    steps_.run(buffers, line * width_, width_, {out, gemm_.columns(), 1}, scratch, [&](const Target& target) {
      gemm_.multiply({{in, gemm_.depth(), 1}, nullptr, width_}, weights_.get(), target);
    });
  }

 private:
  int64_t width_;
  size_t weight_buffer_;
  Gemm gemm_;
  PartSteps steps_;
  Packed weights_;
};

class BlockKernel final : public Kernel {
 public:
  BlockKernel(const std::vector<PartOperands>& parts, size_t middle, const KernelRequest& request,
              const Loader& loader)
      : depthwise_(conv_of(parts[middle]), parts[middle].inputs[0].shape, parts[middle].inputs[1],
                   parts[middle].result.shape, loader),
        steps_(parts[middle], depthwise_.row().results),
        weight_buffer_(parts[middle].first_buffer + 1),
        result_buffer_(request.inputs.size()),
        images_(request.inputs[0].shape[0]),
        slots_((depthwise_.lines().taps - 1) * depthwise_.lines().dilation + 1),
        wide_length_(depthwise_.row().width * depthwise_.row().channels),
        filtered_length_(depthwise_.row().results * depthwise_.row().channels),
        threads_(request.threads) {
    if (middle > 0) expand_.emplace(parts[0], request.threads, loader);
    if (middle + 1 < parts.size()) project_.emplace(parts.back(), request.threads, loader);
    lane_.add_bytes(slots_ * int64_t{sizeof(int64_t)});
    ring_at_ = lane_.add_floats(expand_ ? slots_ * wide_length_ : 0);
    filtered_at_ = lane_.add_floats(project_ ? filtered_length_ : 0);
    expand_at_ = lane_.add_bytes(expand_ ? expand_->scratch_bytes() : 0);
    steps_at_ = lane_.add_bytes(std::max(steps_.scratch_bytes(), project_ ? project_->scratch_bytes() : 0));
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    for (int lane = 0; lane < threads_; ++lane)
      std::fill_n(as<int64_t>(workspace.scratch + lane * lane_.bytes()), slots_, -1);
    share_out(workspace.parallel, threads_, images_ * depthwise_.lines().results, 2,
              [&](int64_t begin, int64_t end, int lane) {
                for (int64_t line = begin; line < end && !workspace.cancellation.requested(); ++line)
                  run_line(buffers, line, workspace.scratch + lane * lane_.bytes());
              });
  }

  std::string name() const override { return "depthwise block"; }
  int64_t scratch_bytes() const override { return threads_ * lane_.bytes(); }

  int64_t packed_bytes(size_t input) const override {
    if (input == weight_buffer_) return depthwise_.packed_bytes();
    return (expand_ ? expand_->packed_bytes(input) : 0) + (project_ ? project_->packed_bytes(input) : 0);
  }

 private:
  /// Returns a line of the depthwise convolution's input, and expands it first if the ring lacks it. The
  /// scratch memory starts with the number of the line that each slot holds.
  const float* wide_line(std::byte* const* buffers, int64_t line, std::byte* scratch) const {
    const float* data = as<float>(buffers[0]);
    if (!expand_) return data + line * wide_length_;
    float* slot = as<float>(scratch + ring_at_) + line % slots_ * wide_length_;
    if (std::exchange(as<int64_t>(scratch)[line % slots_], line) != line)
      expand_->run(buffers, line, data + line * expand_->in_length(), slot, scratch + expand_at_);
    return slot;
  }

  void run_line(std::byte* const* buffers, int64_t line, std::byte* scratch) const {
    const Depthwise::Lines& lines = depthwise_.lines();
    const DepthwiseRow& row = depthwise_.row();
    const int64_t top = line / lines.results * lines.count;
    auto* result = as<float>(buffers[result_buffer_]);
    float* filtered = project_ ? as<float>(scratch + filtered_at_) : result + line * filtered_length_;
    steps_.run(buffers, line * row.results, row.results, {filtered, row.channels, 1}, scratch + steps_at_,
               [&](const Target& target) {
                 depthwise_.run(
                     line % lines.results,
                     [&](int64_t index) { return wide_line(buffers, top + index, scratch); }, target);
               });
    if (project_)
      project_->run(buffers, line, filtered, result + line * project_->out_length(), scratch + steps_at_);
  }

  std::optional<Pointwise> expand_;
  Depthwise depthwise_;
  PartSteps steps_;
  std::optional<Pointwise> project_;
  size_t weight_buffer_;
  size_t result_buffer_;
  int64_t images_;
  int64_t slots_;
  int64_t wide_length_;
  int64_t filtered_length_;
  int threads_;
  ScratchLayout lane_;
  int64_t ring_at_;
  int64_t filtered_at_;
  int64_t expand_at_;
  int64_t steps_at_;
};

}  // namespace

KernelPointer compile_depthwise_block(const DepthwiseBlock& block, const KernelRequest& request,
                                      const Loader& loader) {
  return std::make_unique<BlockKernel>(operands_of_parts(request), block.expand ? 1 : 0, request, loader);
}

}  // namespace graphrun::cpu
