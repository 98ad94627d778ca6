#include "devices/cpu/products/depthwise.h"

#include <algorithm>
#include <cstring>

#include "devices/cpu/products/shares.h"
#include "devices/cpu/walk.h"

namespace graphrun::cpu {
namespace {

constexpr int64_t most_lines = 32;

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Conv& conv, const HeadRequest& request)
      : depthwise_(conv, request.inputs[0].shape, request.inputs[1], request.outputs[0].shape,
                   request.loader),
        epilogue_(request.post_ops, request.inputs, depthwise_.row().channels),
        images_(request.inputs[0].shape[0]),
        result_(request.inputs.size()),
        threads_(request.threads) {}

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    convolve(as<float>(buffers[0]), buffers, workspace);
  }

  void convolve(const float* data, std::byte* const* buffers, const Workspace& workspace) const {
    const Depthwise::Lines& lines = depthwise_.lines();
    const DepthwiseRow& row = depthwise_.row();
    const int64_t line_length = row.width * row.channels;
    const Target out{as<float>(buffers[result_]), row.channels, &epilogue_, buffers};
    const int64_t group = ceil_div(Work::worth_a_thread, line_length * row.group);
    share_out(workspace.parallel, threads_, images_ * lines.results, group,
              [&](int64_t begin, int64_t end, int /*lane*/) {
                for (int64_t line = begin; line < end && !workspace.cancellation.requested(); ++line) {
                  const float* image = data + line / lines.results * lines.count * line_length;
                  depthwise_.run(
                      line % lines.results, [&](int64_t index) { return image + index * line_length; },
                      out.at(line * row.results, 0));
                }
              });
  }

  std::string name() const override {
    return depthwise_.row().group == 1 ? "depthwise convolution" : "narrow groups";
  }
  int64_t packed_bytes(size_t input) const override { return input == 1 ? depthwise_.packed_bytes() : 0; }

 private:
  Depthwise depthwise_;
  Epilogue epilogue_;
  int64_t images_;
  size_t result_;
  int threads_;
};

/// Gives each filter a copy of its channel, where a channel has a few filters.
class MultipliedDepthwise final : public Kernel {
 public:
  MultipliedDepthwise(const Conv& conv, const HeadRequest& request, int64_t multiplier)
      : depthwise_(conv, request),
        multiplier_(multiplier),
        count_(request.inputs[0].count()),
        work_(request, count_ / multiplier, multiplier) {}

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      const int64_t offset = begin * int64_t{sizeof(float)};
      copy_({buffers[0] + offset, 1, 0}, {workspace.scratch + offset * multiplier_, multiplier_, 1},
            end - begin, multiplier_);
    });
    depthwise_.convolve(as<float>(workspace.scratch), buffers, workspace);
  }

  std::string name() const override { return depthwise_.name(); }
  int64_t scratch_bytes() const override { return count_ * int64_t{sizeof(float)}; }
  int64_t packed_bytes(size_t input) const override { return depthwise_.packed_bytes(input); }

 private:
  DepthwiseKernel depthwise_;
  CopyLoop copy_ = copy_loop(DType::float32);
  int64_t multiplier_;
  int64_t count_;
  Work work_;
};

}  // namespace

bool Depthwise::suits(const Conv& conv, const Operand& weights) {
  const Shape& shape = weights.shape;
  return (conv.groups > 1 || shape[0] == 1) && shape[0] == conv.groups * shape[1] &&
         depthwise_loop(shape[1]) != nullptr && weights.constant &&
         (shape.size() == 3 || (shape.size() == 4 && shape[2] <= most_lines));
}

Depthwise::Depthwise(const Conv& conv, const Shape& data, const Operand& w, const Shape& result,
                     const Loader& loader)
    : loop_(depthwise_loop(w.shape[1])) {
  const Window& window = conv.window;
  if (data.size() == 4)
    lines_ = {data[2], w.shape[2], window.strides[0], window.dilations[0], window.pads_before[0], result[2]};
  // With an odd number of blocks, the taps fall in different cache sets.
  row_ = {.weight_stride = (round_up(w.shape[0], DepthwiseRow::block) | DepthwiseRow::block) * w.shape[1],
          .channels = w.shape[0],
          .group = w.shape[1],
          .width = data.back(),
          .taps = w.shape.back(),
          .stride = window.strides.back(),
          .dilation = window.dilations.back(),
          .pad = window.pads_before.back(),
          .results = result.back()};
  weights_ = loader.weights.get(w, "taps", lines_.taps * row_.taps * row_.weight_stride,
                                [&](float* packed) { pack(w, packed); });
}

void Depthwise::pack(const Operand& w, float* packed) const {
  const Walk walk(std::span(w.shape).subspan(2), std::span(w.strides).subspan(2));
  for (int64_t tap = 0; tap < lines_.taps * row_.taps; ++tap, packed += row_.weight_stride) {
    std::fill_n(packed, row_.weight_stride, 0.0F);
    const float* given = floats_of(w) + walk.offset_of(tap);
    for (int64_t channel = 0; channel < row_.channels; ++channel) {
      const float* of_channel = given + (channel & (row_.group - 1)) * w.strides[1];
      for (int64_t turn = 0; turn < row_.group; ++turn) {
        std::memcpy(packed + row_.weight_offset(channel, turn), of_channel + (channel ^ turn) * w.strides[0],
                    sizeof(float));
      }
    }
    // The weights of a few channels are repeated, for a vector that holds several pixels.
    for (int64_t k = row_.channels; row_.group == 1 && k < DepthwiseRow::block; ++k)
      packed[k] = packed[k - row_.channels];
  }
}

void Depthwise::run(int64_t line, FunctionRef<const float*(int64_t)> data, const Target& out) const {
  std::array<const float*, most_lines> under;
  DepthwiseRow row = row_;
  row.weights = weights_.get();
  size_t count = 0;
  for (int64_t tap = 0; tap < lines_.taps; ++tap) {
    const int64_t index = line * lines_.stride - lines_.pad + tap * lines_.dilation;
    if (index < 0) {
      row.weights += row.taps * row.weight_stride;
    } else if (index < lines_.count) {
      under[count++] = data(index);
    }
  }
  row.rows = std::span(under).first(count);
  loop_(row, out);
}

KernelPointer compile_depthwise(const Conv& conv, const HeadRequest& request) {
  constexpr int64_t most_copies = 7;
  const Operand& weights = request.inputs[1];
  if (Depthwise::suits(conv, weights)) return std::make_unique<DepthwiseKernel>(conv, request);
  const int64_t multiplier = weights.shape[0] / conv.groups;
  Conv spread = conv;
  spread.groups = weights.shape[0];
  if (conv.groups == 1 || weights.shape[1] != 1 || multiplier > most_copies ||
      !Depthwise::suits(spread, weights))
    return nullptr;
  HeadRequest copied = request;
  copied.inputs[0].shape[1] = spread.groups;
  return std::make_unique<MultipliedDepthwise>(spread, copied, multiplier);
}

}  // namespace graphrun::cpu
