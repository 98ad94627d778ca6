// Chooses a convolution's kernel. Most become a GEMM whose left factor is the data itself, padded if need be:
// each position of the window is a row, and the stretches of memory under the window are its terms.
#include <algorithm>

#include "core/ir/strides.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/products/strip_gemm.h"

namespace graphrun::cpu {
namespace {

Strides channels_last_strides(const Shape& shape) {
  return strides_in_order(shape, channels_last_order(static_cast<int>(shape.size())));
}

/// Returns the data's shape, padded as far as the window reaches, or nothing if it would be mostly padding.
std::optional<Shape> padded_shape(const Conv& conv, const KernelRequest& request) {
  const Window& window = conv.window;
  Shape shape = request.inputs[0].shape;
  auto count = static_cast<double>(shape[0] * shape[1]);
  for (size_t k = 0; k < window.strides.size(); ++k) {
    const int64_t reach = (request.outputs[0].shape[k + 2] - 1) * window.strides[k] +
                          (request.inputs[1].shape[k + 2] - 1) * window.dilations[k] + 1;
    shape[k + 2] = std::max(reach, window.pads_before[k] + shape[k + 2]);
    count *= static_cast<double>(shape[k + 2]);
  }
  constexpr double most_growth = 3;
  return count <= most_growth * static_cast<double>(request.inputs[0].count()) ? std::optional(shape)
                                                                               : std::nullopt;
}

GemmLayout layout_of(const Conv& conv, const KernelRequest& request, const Shape& padded) {
  const Operand& w = request.inputs[1];
  const int64_t depth = w.shape[1];
  const int64_t filters = w.shape[0] / conv.groups;
  const Strides data = channels_last_strides(padded);
  Shape places = request.outputs[0].shape;
  places[1] = 1;
  Strides place_steps = data;
  Strides tap_steps;
  for (size_t k = 2; k < padded.size(); ++k) {
    // Along an axis of one position or one tap, the stride or dilation is unused, and could overflow.
    place_steps[k] *= places[k] > 1 ? conv.window.strides[k - 2] : 0;
    tap_steps.push_back(w.shape[k] > 1 ? data[k] * conv.window.dilations[k - 2] : 0);
  }
  GemmLayout layout{.matrices = conv.groups,
                    .rows = element_count(places),
                    .columns = filters,
                    .side_by_side = true,
                    .a_matrices = Walk(Shape{conv.groups}, Strides{depth}),
                    .a_rows = Walk(places, place_steps),
                    .a_stride = 1,
                    .b_matrices = Walk(Shape{conv.groups}, Strides{filters * w.strides[0]}),
                    .b_term_stride = w.strides[1],
                    .b_stride = w.strides[0]};
  const auto size = std::span(w.shape).subspan(2);
  const Walk in_data(size, tap_steps);
  const Walk in_weights(size, std::span(w.strides).subspan(2));
  for (int64_t tap = 0; tap < element_count(size); ++tap) {
    layout.b_terms.push_back({in_weights.offset_of(tap), depth});
    std::vector<Stretch>& terms = layout.a_terms;
    if (tap > 0 && terms.back().offset + terms.back().length == in_data.offset_of(tap)) {
      terms.back().length += depth;
    } else {
      terms.push_back({in_data.offset_of(tap), depth});
    }
  }
  return layout;
}

/// Copies channels-last data into a frame of zeros. An item of work is one line along the last axis.
class Padding {
 public:
  Padding(const Window& window, const KernelRequest& request, Shape padded)
      : shape_(request.inputs[0].shape),
        padded_(std::move(padded)),
        before_(window.pads_before),
        line_(padded_.back() * padded_[1]),
        work_(request, element_count(padded_) / line_, line_) {}

  int64_t bytes() const {
    return round_up(element_count(padded_) * int64_t{sizeof(float)}, buffer_alignment);
  }

  void run(const float* data, float* padded, const Workspace& workspace) const {
    const int64_t length = shape_.back() * shape_[1];
    const int64_t margin = before_.back() * shape_[1];
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t line = begin; line < end; ++line) {
        float* out = padded + line * line_;
        float* line_end = out + line_;
        if (const std::optional<int64_t> source = source_of(line))
          out = std::copy_n(data + *source * length, length, std::fill_n(out, margin, 0.0F));
        std::fill(out, line_end, 0.0F);
      }
    });
  }

 private:
  std::optional<int64_t> source_of(int64_t line) const {
    int64_t source = 0;
    int64_t step = 1;
    for (size_t axis = shape_.size() - 1; axis-- > 2;) {
      const int64_t place = line % padded_[axis] - before_[axis - 2];
      if (place < 0 || place >= shape_[axis]) return std::nullopt;
      source += place * step;
      step *= shape_[axis];
      line /= padded_[axis];
    }
    return source + line * step;
  }

  Shape shape_;
  Shape padded_;
  Shape before_;
  int64_t line_;
  Work work_;
};

class DirectConvolution final : public Kernel {
 public:
  DirectConvolution(const Conv& conv, const HeadRequest& request, const Shape& padded)
      : product_(layout_of(conv, request, padded), request) {
    if (padded != request.inputs[0].shape) padding_.emplace(conv.window, request, padded);
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    if (!padding_) return product_.run(as<float>(buffers[0]), buffers, workspace);
    auto* padded = as<float>(workspace.scratch + product_.scratch_bytes());
    padding_->run(as<float>(buffers[0]), padded, workspace);
    product_.run(padded, buffers, workspace);
  }

  std::string name() const override { return "direct convolution"; }
  int64_t scratch_bytes() const override {
    return product_.scratch_bytes() + (padding_ ? padding_->bytes() : 0);
  }
  int64_t packed_bytes(size_t input) const override { return input == 1 ? product_.packed_bytes() : 0; }

 private:
  StripGemm product_;
  std::optional<Padding> padding_;
};

KernelPointer compile_direct(const Conv& conv, const HeadRequest& request) {
  // A narrow group would leave most of each vector empty.
  constexpr int64_t narrowest_group = 8;
  if (conv.groups > 1 && request.inputs[1].shape[0] / conv.groups < narrowest_group) return nullptr;
  const std::optional<Shape> padded = padded_shape(conv, request);
  return padded ? std::make_unique<DirectConvolution>(conv, request, *padded) : nullptr;
}

}  // namespace

Product compile_head(const Conv& conv, const HeadRequest& request) {
  if (request.inputs[0].dtype != DType::float32 || request.inputs[0].count() == 0)
    return {compile_plain(conv, request)};
  if (request.inputs[1].constant) {
    for (const auto compile : {compile_winograd, compile_depthwise, compile_direct}) {
      if (KernelPointer kernel = compile(conv, request)) return {std::move(kernel), request.post_ops.size()};
    }
  }
  if (auto product = onednn_head(conv, request)) return std::move(*product);
  return {compile_plain(conv, request)};
}

}  // namespace graphrun::cpu
