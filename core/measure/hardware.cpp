#include "core/measure/hardware.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "core/cost/measured.h"
#include "core/exec/thread_pool.h"
#include "core/ranks/agreement.h"
#include "core/trace/estimate.h"

namespace graphrun {
namespace {

using namespace std::chrono_literals;

/// Each trial follows a pause in which other threads fall asleep, as they do between a step's copies.
double median_us(int trials, FunctionRef<void()> work) {
  std::vector<double> times;
  for (int trial = 0; trial < trials; ++trial) {
    std::this_thread::sleep_for(200us);
    const Clock::time_point start = Clock::now();
    work();
    times.push_back(microseconds_between(start, Clock::now()));
  }
  return median_of(std::move(times));
}

double wake_us() {
  constexpr int trials = 15;
  std::atomic<int> asked = 0;
  std::atomic<int> answered = 0;
  const std::jthread sleeper([&] {
    for (int trial = 0; trial < trials; ++trial) {
      asked.wait(trial);
      answered.store(trial + 1);
    }
  });
  return median_us(trials, [&] {
    const int trial = asked.fetch_add(1) + 1;
    asked.notify_one();
    while (answered.load() != trial) std::this_thread::yield();
  });
}

/// Returns the link on which a copy of next to nothing takes `small_us`, and one of `bytes` takes `large_us`.
Link link_from_times(double small_us, double large_us, double bytes) {
  return {small_us, bytes / std::max(large_us - small_us, large_us / 2)};
}

Link measure_link(Device& from, Device& to) {
  constexpr int64_t small = 64;
  constexpr int64_t large = int64_t{16} << 20U;
  const Memory source = from.allocate(large);
  const Memory destination = to.allocate(large);
  from.upload(source.get(), std::vector<std::byte>(large).data(), large);
  Device& copier = from.spec().asynchronous ? from : to;
  const bool queued = copier.spec().asynchronous;
  StreamStatus status;
  const std::unique_ptr<Event> event = queued ? copier.make_event() : nullptr;
  const std::unique_ptr<Stream> stream = queued ? copier.make_stream(status) : nullptr;
  const auto copy = [&](int64_t bytes) {
    if (!queued) return static_cast<void>(std::memcpy(destination.get(), source.get(), bytes));
    stream->copy({&to, destination.get(), &from, source.get(), bytes}, {});
    stream->record(*event);
    while (!event->done()) std::this_thread::yield();
  };
  copy(large);
  const double latency = median_us(9, [&] { copy(small); });
  const double time = median_us(3, [&] { copy(large); });
  if (const std::optional<DeviceFault> fault = copier.fault(status)) std::rethrow_exception(fault->error);
  return link_from_times(latency, time, large);
}

void fields(auto& archive, Hardware& hardware) {
  archive(hardware.memory_bytes_per_us, hardware.handoff_us, hardware.wake_us, hardware.network,
          hardware.links);
}

/// Returns half the median time for `bytes` to go to the last rank and back.
double one_way_us(Ranks& ranks, size_t bytes, int trips) {
  const int last = ranks.size() - 1;
  std::vector<std::byte> buffer(bytes);
  std::vector<double> times(trips);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    if (ranks.is_first()) ranks.send(last, buffer);
    ranks.receive(last - ranks.rank(), buffer);
    if (!ranks.is_first()) ranks.send(0, buffer);
    time = microseconds_between(start, Clock::now()) / 2;
  }
  return median_of(std::move(times));
}

Link measure_network(Ranks& ranks) {
  constexpr size_t large = size_t{4} << 20U;
  const double latency = one_way_us(ranks, 8, 21);
  const double time = one_way_us(ranks, large, 5);
  return link_from_times(latency, time, large);
}

}  // namespace

Hardware measure_hardware(const Machine& machine) {
  Hardware hardware;
  hardware.wake_us = wake_us();
  if (machine.cores > 1)
    hardware.handoff_us = ThreadPool({.workers = 2, .cores = 2, .inter_op = 2}).measure_handoff_us().value();
  std::set<std::pair<DeviceKind, DeviceKind>> kinds;
  for (const DeviceSpec& from : machine.devices) {
    for (const DeviceSpec& to : machine.devices) {
      if (from.name == to.name || from.name.task != 0 || to.name.task != 0 ||
          !kinds.emplace(from.name.kind, to.name.kind).second)
        continue;
      try {
        const Link link = measure_link(*machine.open(from), *machine.open(to));
        hardware.links[{from.name, to.name}] = link;
      } catch (const Error&) {
        continue;  // A GPU that is full, say. Its link stays nominal.
      }
    }
  }
  return hardware;
}

void share_measurements(Ranks& ranks, Machine& machine) {
  if (ranks.is_first() || ranks.rank() == ranks.size() - 1) machine.hardware.network = measure_network(ranks);
  Packer packed;
  if (ranks.is_first()) {
    fields(packed, machine.hardware);
    MeasuredCosts(*machine.measured).visit_tables(packed);
  }
  const std::string said = all_gather(ranks, "the measured costs", packed)[0];
  Unpacker unpacker(said);
  machine.hardware = {};
  fields(unpacker, machine.hardware);
  const auto costs = std::make_shared<MeasuredCosts>();
  costs->visit_tables(unpacker);
  machine.measured = costs;
}

}  // namespace graphrun
