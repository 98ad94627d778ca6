// Implements Stream and Event for an NVIDIA GPU.
#pragma once

#include <deque>

#include "devices/cuda/gpu.h"
#include "devices/cuda/gpu_kernel.h"

namespace graphrun::cuda {

/// Returns the Gpu behind `device`, which must be a CUDA device.
Gpu& gpu_of(Device& device);

class GpuStream final : public Stream {
 public:
  GpuStream(Gpu& gpu, const Cancellation& cancellation);
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() override;

  void launch(Kernel& kernel, std::byte* const* buffers, Ticket ticket) override;
  void copy(const Copy& copy, Ticket ticket) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  OriginId running() const override { return {}; }

  CUstream handle() const { return stream_.get(); }
  bool cancelled() const { return cancellation_.requested(); }

  /// Completes the first `count` staged copies, which the GPU has made. The GPU's lock must not be held.
  void retire(uint64_t count);

  // The remaining functions need the GPU's lock, and throw on failure.

  void record(CUevent event);
  void wait(CUevent event);
  void enqueue(GpuKernel& kernel, std::byte* const* buffers, Ticket ticket);

  /// Allocates the scratch memory, which cannot be done while capturing.
  void reserve_scratch(int64_t bytes);

  /// A replayed graph runs on one stream, but stands in for several, and uses their scratch memory. So
  /// before `user` queues work as this stream, it waits for whichever did so last.
  void lend_to(GpuStream& user);

  /// Records `user` as lend_to() does, for a stream that is known to have waited already.
  void note_lent_to(GpuStream& user) { user_ = &user; }

 private:
  /// A staged piece is part of a copy, held in a pinned buffer.
  struct Staged {
    Memory buffer;
    int64_t bytes;
    std::byte* to;  ///< The destination on the host, or null for a copy to the GPU.
  };

  void copy_piece(const Copy& copy, int64_t offset, Ticket ticket);

  Gpu& gpu_;
  const Cancellation& cancellation_;
  Owned<CUstream> stream_;
  Owned<CUevent> handover_;
  GpuStream* user_ = this;
  std::vector<Memory> scratch_;  ///< The last is in use. Captured graphs may refer to the others.
  int64_t scratch_bytes_ = 0;

  std::deque<Staged> staged_;  ///< The GPU's lock guards this and `staged_count_`.
  uint64_t staged_count_ = 0;
  std::mutex retiring_;
  uint64_t retired_count_ = 0;
};

std::unique_ptr<Event> make_event(Gpu& gpu);

}  // namespace graphrun::cuda
