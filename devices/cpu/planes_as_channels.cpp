#include "devices/cpu/planes_as_channels.h"

#include <algorithm>
#include <array>

#include "core/ir/strides.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {
namespace {

constexpr int64_t fewest_planes = 16;

int64_t planes_of(const Operand& x) { return x.shape[0] * x.shape[1]; }
int64_t area_of(const Operand& x) { return x.count() / planes_of(x); }

Operand as_group(const Operand& x, int64_t planes) {
  Operand group{.dtype = x.dtype, .shape = x.shape};
  group.shape[0] = 1;
  group.shape[1] = planes;
  group.strides = strides_in_order(group.shape, channels_last_order(static_cast<int>(x.shape.size())));
  return group;
}

class PlanesAsChannels final : public Kernel {
 public:
  PlanesAsChannels(const KernelRequest& request, FunctionRef<KernelPointer(const KernelRequest&)> compile)
      : size_(size_of(request.inputs[0].dtype)),
        planes_(planes_of(request.inputs[0])),
        in_area_(area_of(request.inputs[0])),
        out_area_(area_of(request.outputs[0])),
        group_(std::min(
            planes_,
            fewest_planes * std::clamp<int64_t>(cache_bytes / (fewest_planes * in_area_ * size_), 2, 8))),
        in_bytes_(round_up(group_ * in_area_ * size_, buffer_alignment)),
        out_bytes_(round_up(group_ * out_area_ * size_, buffer_alignment)),
        kernel_(compile({request.primitive,
                         {as_group(request.inputs[0], group_)},
                         {as_group(request.outputs[0], group_)}})),
        copy_(copy_loop(request.inputs[0].dtype)),
        work_(request, ceil_div(planes_, group_), 4 * group_ * (in_area_ + out_area_),
              in_bytes_ + out_bytes_ + kernel_->scratch_bytes()) {}

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
      Serial serial;
      const std::array own = {scratch, scratch + in_bytes_};
      for (int64_t item = begin; item < end && !workspace.cancellation.requested(); ++item) {
        const int64_t first = item * group_;
        const int64_t count = std::min(group_, planes_ - first);
        if (count < group_) std::fill_n(own[0], in_bytes_, std::byte{0});
        copy_({buffers[0] + (first * in_area_ * size_), 1, in_area_}, {own[0], group_, 1}, in_area_, count);
        kernel_->run(own.data(), {serial, own[1] + out_bytes_, workspace.cancellation});
        copy_({own[1], 1, group_}, {buffers[1] + (first * out_area_ * size_), out_area_, 1}, count,
              out_area_);
      }
    });
  }

  std::string name() const override { return kernel_->name() + ", across planes"; }
  int64_t scratch_bytes() const override { return work_.scratch_bytes(); }

 private:
  static constexpr int64_t cache_bytes = 24 << 10;

  int64_t size_;
  int64_t planes_;
  int64_t in_area_;
  int64_t out_area_;
  int64_t group_;
  int64_t in_bytes_;
  int64_t out_bytes_;
  KernelPointer kernel_;
  CopyLoop copy_;
  Work work_;
};

}  // namespace

bool has_small_planes(const KernelRequest& request) {
  constexpr int64_t longest_line = 24;
  constexpr int64_t largest_area = 4096;
  const auto suits = [&](const Operand& x) {
    return is_row_major(x.shape, x.strides) && x.shape.back() <= longest_line && area_of(x) <= largest_area;
  };
  const Operand& x = request.inputs[0];
  // Planes of one element are channels-last already.
  return planes_of(x) >= fewest_planes && area_of(x) > 1 && suits(x) && suits(request.outputs[0]);
}

KernelPointer with_planes_as_channels(const KernelRequest& request,
                                      FunctionRef<KernelPointer(const KernelRequest& group)> compile) {
  return std::make_unique<PlanesAsChannels>(request, compile);
}

}  // namespace graphrun::cpu
