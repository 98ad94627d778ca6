// A GPU's streams and events.
#pragma once

#include <deque>

#include "devices/cuda/gpu.h"
#include "devices/cuda/gpu_kernel.h"

namespace graphrun::cuda {

/// The GPU behind a Device that is one.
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

  /// Ends the staged copies up to number `count`, which the GPU has made. The GPU's lock is not held.
  void retire(uint64_t count);

  // The rest need the GPU's lock, and throw.

  void record(CUevent event);
  void wait(CUevent event);
  void enqueue(GpuKernel& kernel, std::byte* const* buffers, Ticket ticket);

  /// Allocates the scratch memory, which cannot be done while capturing.
  void reserve_scratch(int64_t bytes);

  /// A replayed graph runs on one stream, but stands in for several, and uses their scratch memory. So
  /// before `user` queues work as this stream, it waits for whichever did so last.
  void lend_to(GpuStream& user);

  /// The same, where `user` is known to have waited.
  void note_lent_to(GpuStream& user) { user_ = &user; }

 private:
  /// A piece of a copy, in a pinned buffer.
  struct Staged {
    Memory buffer;
    int64_t bytes;
    std::byte* to;  ///< On the host; null for a copy to the GPU.
  };

  void copy_piece(const Copy& copy, int64_t offset, Ticket ticket);

  Gpu& gpu_;
  const Cancellation& cancellation_;
  Owned<CUstream> stream_;
  Owned<CUevent> handover_;
  GpuStream* user_ = this;
  std::vector<Memory> scratch_;  ///< The last is in use. Captured graphs may refer to the others.
  int64_t scratch_bytes_ = 0;

  std::deque<Staged> staged_;  ///< Under the GPU's lock, as is the count.
  uint64_t staged_count_ = 0;
  std::mutex retiring_;
  uint64_t retired_count_ = 0;
};

std::unique_ptr<Event> make_event(Gpu& gpu);

}  // namespace graphrun::cuda
