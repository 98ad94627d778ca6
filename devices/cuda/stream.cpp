#include "devices/cuda/stream.h"

#include <algorithm>
#include <utility>

namespace graphrun::cuda {
namespace {

/// Completion is found by polling: after a fault the driver would never call a host function back.
struct GpuEvent final : Event {
  explicit GpuEvent(Gpu& owner) : gpu(owner), event(owner.context().make_event()) {}

  bool done() override {
    std::unique_lock lock(gpu.mutex(), std::try_to_lock);
    if (!lock) return false;
    bool ready = false;
    const bool sound = gpu.attempt({}, [&] {
      if (stream != nullptr && stream->cancelled()) gpu.stop();
      const CUresult state = gpu.driver().cuEventQuery(event.get());
      if (state == CUDA_ERROR_NOT_READY) return;
      gpu.context().check(state, "finish its work");
      gpu.stopwatch().collect();
      ready = true;
    });
    if (!sound) gpu.drain();
    lock.unlock();
    if (ready && staged_count > 0) stream->retire(staged_count);
    return ready || !sound;
  }

  Gpu& gpu;
  Owned<CUevent> event;
  GpuStream* stream = nullptr;  ///< The stream on which the event was last recorded.
  uint64_t staged_count = 0;    ///< That stream's count of staged copies at the time.
};

}  // namespace

GpuStream::GpuStream(Gpu& gpu, const Cancellation& cancellation)
    : gpu_(gpu),
      cancellation_(cancellation),
      stream_(gpu.context().make_stream()),
      handover_(gpu.context().make_event()) {
  const std::scoped_lock lock(gpu_.mutex());
  gpu_.streams.insert(handle());
}

GpuStream::~GpuStream() {
  const std::scoped_lock lock(gpu_.mutex());
  gpu_.streams.erase(handle());
  gpu_.context().bind_quietly();
  gpu_.driver().cuStreamSynchronize(handle());
}

void GpuStream::launch(Kernel& kernel, std::byte* const* buffers, Ticket ticket) {
  if (cancelled()) return;
  gpu_.submit(ticket.origin, [&] {
    lend_to(*this);
    reserve_scratch(kernel.scratch_bytes());
    enqueue(static_cast<GpuKernel&>(kernel), buffers, ticket);
  });
}

void GpuStream::enqueue(GpuKernel& kernel, std::byte* const* buffers, Ticket ticket) {
  gpu_.stopwatch().start(handle(), ticket.timing);
  kernel.enqueue(buffers, {handle(), scratch_.empty() ? nullptr : scratch_.back().get(), ticket.origin});
  kernel.has_run = true;
  gpu_.stopwatch().stop(handle(), ticket.timing);
}

void GpuStream::reserve_scratch(int64_t bytes) {
  if (scratch_bytes_ >= bytes) return;
  // The scratch memory at least doubles, so the outgrown blocks never add up to more than the current one.
  bytes = std::max(bytes, 2 * scratch_bytes_);
  scratch_.push_back(gpu_.context().allocate(bytes));
  scratch_bytes_ = bytes;
}

void GpuStream::lend_to(GpuStream& user) {
  if (user_ == &user) return;
  user_->record(handover_.get());
  user.wait(handover_.get());
  user_ = &user;
}

void GpuStream::copy(const Copy& copy, Ticket ticket) {
  if (cancelled()) return;
  if (!copy.source->spec().asynchronous || !copy.destination->spec().asynchronous) {
    for (int64_t offset = 0; offset < copy.bytes; offset += Staging::largest)
      copy_piece(copy, offset, ticket);
    return;
  }
  Gpu& peer = gpu_of(*copy.destination);
  gpu_.submit(ticket.origin, [&] {
    gpu_.reach(peer);
    gpu_.stopwatch().start(handle(), ticket.timing);
    gpu_.context().check(gpu_.driver().cuMemcpyPeerAsync(to_device_pointer(copy.to), peer.context().handle(),
                                                         to_device_pointer(copy.from),
                                                         gpu_.context().handle(), copy.bytes, handle()),
                         "copy to another GPU");
    gpu_.stopwatch().stop(handle(), ticket.timing);
  });
}

void GpuStream::copy_piece(const Copy& copy, int64_t offset, Ticket ticket) {
  const bool to_host = copy.source->spec().asynchronous;
  Staged piece{nullptr, std::min(copy.bytes - offset, Staging::largest),
               to_host ? copy.to + offset : nullptr};
  if (!gpu_.submit(ticket.origin, [&] { piece.buffer = gpu_.staging().take(piece.bytes); })) return;
  // The lock is not held here, so that other threads go on queueing kernels.
  if (!to_host) std::copy_n(copy.from + offset, piece.bytes, piece.buffer.get());
  gpu_.submit(ticket.origin, [&] {
    const Driver& driver = gpu_.driver();
    std::byte* const buffer = staged_.emplace_back(piece).buffer.get();
    ++staged_count_;
    if (offset == 0) gpu_.stopwatch().start(handle(), ticket.timing);
    gpu_.context().check(
        to_host
            ? driver.cuMemcpyDtoHAsync(buffer, to_device_pointer(copy.from + offset), piece.bytes, handle())
            : driver.cuMemcpyHtoDAsync(to_device_pointer(copy.to + offset), buffer, piece.bytes, handle()),
        to_host ? "copy to the host" : "copy from the host");
    if (offset + piece.bytes == copy.bytes) gpu_.stopwatch().stop(handle(), ticket.timing);
  });
}

void GpuStream::retire(uint64_t count) {
  const std::scoped_lock retiring(retiring_);
  for (; retired_count_ < count; ++retired_count_) {
    std::unique_lock lock(gpu_.mutex());
    Staged piece = std::move(staged_.front());
    staged_.pop_front();
    lock.unlock();
    if (piece.to != nullptr) std::copy_n(piece.buffer.get(), piece.bytes, piece.to);
    gpu_.staging().give_back(std::move(piece.buffer), piece.bytes);
  }
}

void GpuStream::record(CUevent event) {
  gpu_.context().check(gpu_.driver().cuEventRecord(event, handle()), "record an event");
}

void GpuStream::wait(CUevent event) {
  gpu_.context().check(gpu_.driver().cuStreamWaitEvent(handle(), event, CU_EVENT_WAIT_DEFAULT),
                       "wait for an event");
}

void GpuStream::record(Event& event) {
  auto& own = static_cast<GpuEvent&>(event);
  gpu_.submit({}, [&] {
    record(own.event.get());
    own.stream = this;
    own.staged_count = staged_count_;
  });
}

void GpuStream::wait(Event& event) {
  gpu_.submit({}, [&] { wait(static_cast<GpuEvent&>(event).event.get()); });
}

std::unique_ptr<Event> make_event(Gpu& gpu) { return std::make_unique<GpuEvent>(gpu); }

}  // namespace graphrun::cuda
