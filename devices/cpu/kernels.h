// Declares the function that compiles each kind of CPU kernel, and the helpers that the kernels share.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/device/kernel.h"
#include "devices/cpu/weight_store.h"

namespace graphrun::cpu {

using KernelPointer = std::unique_ptr<Kernel>;

KernelPointer compile_elementwise(const Fused& fused, const KernelRequest& request);
KernelPointer compile_reduction(const Fused& fused, const KernelRequest& request);
KernelPointer compile_with_head(const Fused& fused, const KernelRequest& request, const Loader& loader);
KernelPointer compile_primitive(const Attention& attention, const KernelRequest& request);
KernelPointer compile_depthwise_block(const DepthwiseBlock& block, const KernelRequest& request,
                                      const Loader& loader);

/// Compiles a copy of `input` to the result's layout. Returns null if no one set of axes describes both.
KernelPointer compile_copy(size_t input, const KernelRequest& request);

// copy.cpp
KernelPointer compile_primitive(const Concat& concat, const KernelRequest& request);
KernelPointer compile_primitive(const Pad& pad, const KernelRequest& request);
KernelPointer compile_primitive(const Scatter& scatter, const KernelRequest& request);
KernelPointer compile_primitive(const Delay& delay, const KernelRequest& request);

// custom_call.cpp
KernelPointer compile_primitive(const CustomCall& call, const KernelRequest& request);

// determinant.cpp
KernelPointer compile_primitive(const Determinant& determinant, const KernelRequest& request);

// rows.cpp
KernelPointer compile_primitive(const Softmax& softmax, const KernelRequest& request);
KernelPointer compile_primitive(const Normalize& normalize, const KernelRequest& request);
KernelPointer compile_primitive(const Random& random, const KernelRequest& request);

// scans.cpp
KernelPointer compile_primitive(const ArgReduce& reduce, const KernelRequest& request);
KernelPointer compile_primitive(const Prefix& prefix, const KernelRequest& request);

// sort.cpp
KernelPointer compile_primitive(const Sort& sort, const KernelRequest& request);

// pool.cpp
KernelPointer compile_primitive(const Pool& pool, const KernelRequest& request);

// region_pool.cpp
KernelPointer compile_primitive(const RegionPool& pool, const KernelRequest& request);

/// Divides independent items of work among threads, each of which has some scratch memory of its own.
class Work {
 public:
  /// An item costs about as much as `cost` additions.
  Work(const KernelRequest& request, int64_t items, int64_t cost, int64_t lane_bytes = 0)
      : items_(items),
        grain_(ceil_div(worth_a_thread, std::max<int64_t>(cost, 1))),
        lane_bytes_(round_up(lane_bytes, buffer_alignment)),
        threads_(items > grain_ ? request.threads : 1) {}

  int64_t scratch_bytes() const { return threads_ * lane_bytes_; }

  /// Covers the items with calls of body(begin, end, scratch).
  template <typename Body>
  void run(const Workspace& workspace, const Body& body) const {
    parallel_ranges(workspace.parallel, threads_, items_, grain_, [&](int64_t begin, int64_t end, int lane) {
      body(begin, end, workspace.scratch + lane * lane_bytes_);
    });
  }

  /// Work is worth a thread from this many additions on, which take a few microseconds when vectorised.
  static constexpr int64_t worth_a_thread = 1 << 15;

 private:
  int64_t items_;
  int64_t grain_;
  int64_t lane_bytes_;
  int threads_;
};

/// Makes a kernel that calls run(buffers, workspace). `name` must outlive the kernel, as a literal does.
template <typename Run>
KernelPointer make_kernel(std::string_view name, int64_t scratch_bytes, Run run) {
  class Closure final : public Kernel {
   public:
    Closure(std::string_view name, int64_t scratch_bytes, Run run)
        : run_(std::move(run)), name_(name), scratch_bytes_(scratch_bytes) {}

    void run(std::byte* const* buffers, const Workspace& workspace) const override {
      run_(buffers, workspace);
    }
    std::string name() const override { return std::string(name_); }
    int64_t scratch_bytes() const override { return scratch_bytes_; }

   private:
    Run run_;
    std::string_view name_;
    int64_t scratch_bytes_;
  };
  return std::make_unique<Closure>(name, scratch_bytes, std::move(run));
}

/// Makes a kernel that calls body(buffers, item, scratch) for each item of `work`, until it is cancelled.
template <typename Body>
KernelPointer make_kernel(std::string_view name, const Work& work, Body body) {
  return make_kernel(name, work.scratch_bytes(),
                     [work, body = std::move(body)](std::byte* const* buffers, const Workspace& workspace) {
                       work.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
                         for (int64_t item = begin; item < end && !workspace.cancellation.requested();
                              ++item) {
                           body(buffers, item, scratch);
                         }
                       });
                     });
}

template <typename T>
T* as(std::byte* buffer) {
  return reinterpret_cast<T*>(buffer);
}

}  // namespace graphrun::cpu
