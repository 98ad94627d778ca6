#include "devices/sim/sim_stream.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "core/base/denormals.h"
#include "core/base/hash.h"
#include "core/base/overloaded.h"

namespace graphrun::sim {
namespace {

/// How often an event has been recorded, and how often a stream has reached it. A stream holds on to it,
/// since the host may drop the event as soon as it is done.
struct Counts {
  std::atomic<uint32_t> recorded = 0;
  std::atomic<uint32_t> reached = 0;
};

struct SimEvent final : Event {
  std::shared_ptr<Counts> counts = std::make_shared<Counts>();

  bool done() override { return counts->reached.load(std::memory_order_acquire) == counts->recorded.load(); }
};

struct QueuedLaunch {
  Kernel* kernel;
  std::byte* const* buffers;
  Ticket ticket;
};

struct QueuedCopy : Copy {
  Ticket ticket;
};

struct Mark {
  std::shared_ptr<Counts> counts;
  uint32_t number;
  bool waits;  ///< For the event; otherwise it is the event's record.
};

using Command = std::variant<QueuedLaunch, QueuedCopy, Mark>;

class SimStream final : public Stream {
 public:
  SimStream(DeviceState& device, StreamStatus& status, uint64_t identity)
      : device_(device),
        status_(status),
        random_(hash_mix(device.options().shuffle_seed, identity)),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  void launch(Kernel& kernel, std::byte* const* buffers, Ticket ticket) override {
    push(QueuedLaunch{&kernel, buffers, ticket});
  }
  void copy(const Copy& copy, Ticket ticket) override { push(QueuedCopy{copy, ticket}); }

  void record(Event& event) override {
    const std::shared_ptr<Counts>& counts = static_cast<SimEvent&>(event).counts;
    push(Mark{counts, counts->recorded.fetch_add(1) + 1, false});
  }

  void wait(Event& event) override {
    const std::shared_ptr<Counts>& counts = static_cast<SimEvent&>(event).counts;
    push(Mark{counts, counts->recorded.load(), true});
  }

  OriginId running() const override { return running_.load(std::memory_order_relaxed); }

 private:
  void push(Command command) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(command));
    arrived_.notify_one();
  }

  void serve(const std::stop_token& stop) {
    const DenormalScope denormals(device_.options().flush_denormals);
    for (std::vector<Command> batch;; batch.clear()) {
      {
        std::unique_lock lock(mutex_);
        if (!arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) return;
        batch.swap(queue_);
      }
      for (const Command& command : batch) {
        if (device_.options().shuffle_seed != 0) dawdle();
        match(
            command, [&](const QueuedLaunch& launch) { perform(launch.ticket, [&] { run(launch); }); },
            [&](const QueuedCopy& copy) {
              perform(copy.ticket, [&] { std::copy_n(copy.from, copy.bytes, copy.to); });
            },
            [](const Mark& mark) { pass(mark); });
      }
    }
  }

  void dawdle() {
    constexpr uint64_t longest_us = 200;
    random_ = hash_mix(random_, 0);
    if (random_ % 4 == 0)
      std::this_thread::sleep_for(std::chrono::microseconds((random_ >> 8U) % longest_us));
  }

  static void pass(const Mark& mark) {
    std::atomic<uint32_t>& reached = mark.counts->reached;
    if (!mark.waits) {
      reached.store(mark.number, std::memory_order_release);
      return reached.notify_all();
    }
    // The counts may wrap, so it is their difference that is compared.
    for (uint32_t now = reached.load(); static_cast<int32_t>(now - mark.number) < 0; now = reached.load())
      reached.wait(now);
  }

  void run(const QueuedLaunch& launch) {
    if (launch.kernel->scratch_bytes() > scratch_bytes_) {
      scratch_bytes_ = launch.kernel->scratch_bytes();
      scratch_ = allocate_host(scratch_bytes_);
    }
    Serial serial;
    launch.kernel->run(launch.buffers, {serial, scratch_.get(), status_.cancellation});
  }

  template <typename Work>
  void perform(const Ticket& ticket, const Work& work) {
    // As on a real GPU, nothing runs after a fault.
    if (status_.cancellation.requested() || status_.faulted()) return;
    if (ticket.timing != nullptr) ticket.timing->start = Clock::now();
    running_.store(ticket.origin, std::memory_order_relaxed);
    try {
      device_.count_operation();
      work();
    } catch (...) {
      status_.set_fault({ticket.origin, std::current_exception()});
    }
    running_.store({}, std::memory_order_relaxed);
    if (ticket.timing != nullptr) ticket.timing->end = Clock::now();
  }

  DeviceState& device_;
  StreamStatus& status_;
  uint64_t random_;
  Memory scratch_;
  int64_t scratch_bytes_ = 0;
  std::atomic<OriginId> running_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<Command> queue_;
  std::jthread thread_;  ///< Last, so that it starts after the rest and is joined before it.
};

}  // namespace

void DeviceState::count_operation() {
  if (options_.fail_at != 0 && operations_.fetch_add(1) + 1 == options_.fail_at) {
    fail("the simulated GPU failed operation {}, as it was told to", options_.fail_at);
  }
}

std::unique_ptr<Stream> make_stream(DeviceState& device, StreamStatus& status, uint64_t identity) {
  return std::make_unique<SimStream>(device, status, identity);
}

std::unique_ptr<Event> make_event() { return std::make_unique<SimEvent>(); }

}  // namespace graphrun::sim
