#include "devices/mpi/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <numeric>

#include "core/base/text.h"
#include "core/exec/parker.h"
#include "devices/mpi/exchanges.h"
#include "devices/mpi/launcher.h"

namespace graphrun::mpi {
namespace {

/// Calls `visit` with the start and the length of each piece.
template <typename Byte, typename Visit>
void for_each_piece(std::span<Byte> bytes, const Visit& visit) {
  for (size_t first = 0; first < bytes.size(); first += piece_bytes)
    visit(bytes.data() + first, static_cast<int>(std::min<size_t>(piece_bytes, bytes.size() - first)));
}

}  // namespace

Job::Job(Library& library, Reporter report) : port_{library} {
  if (const int error = library.start(port_.world))
    fail("MPI cannot be started: {}", printable(library.describe(error)));
  require_launched_size(port_.world.size);
  monitor_.emplace(port_, std::move(report));
}

void Job::finish() {
  barrier();
  monitor_.reset();
  port_.library.finish();
}

void Job::abandon(const Error& error) {
  if (monitor_) monitor_->abandon(error);
  GRAPHRUN_UNREACHABLE();
}

template <typename Call>
void Job::call(const Call& body) {
  if (monitor_) monitor_->hold_if_failed();
  std::unique_lock lock(port_.mutex);
  const int error = body(port_.library);
  if (error == 0) return;
  const std::string cause = printable(port_.library.describe(error));
  lock.unlock();
  abandon({Fault::run_failed, "MPI failed between two steps: " + cause});
}

/// MPI's own waits would spin for ever, and keep the monitor out.
template <typename Start>
void Job::complete(const Start& start) {
  constexpr std::chrono::microseconds longest_pause{200};
  Request request;
  call([&](Library& library) { return start(library, request); });
  const Clock::time_point began = Clock::now();
  for (bool done = false;; relax()) {
    call([&](Library& library) { return library.test(request, done); });
    if (done) return;
    const Clock::duration waited = Clock::now() - began;
    if (waited > wait_limit_) {
      abandon({Fault::run_failed, fmt::format("timed out after {}, waiting for the other ranks between steps",
                                              format_duration(microseconds_between(began, Clock::now())))});
    }
    if (waited > spin_time_)
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, longest_pause));
  }
}

void Job::check_tag(int tag) const {
  if (tag > port_.world.highest_tag)
    refuse("the plan has more transfers than this MPI has tags, which is {}", port_.world.highest_tag);
}

std::unique_ptr<Exchange> Job::make_exchange(const PlannedExchange& planned) {
  return std::visit([&](const auto& how) { return make(how, planned.name); }, planned.how);
}

std::unique_ptr<Exchange> Job::make(const RankSend& how, const std::string& what) {
  check_tag(how.tag);
  return make_send({port_, *this, what}, how.to, how.tag, how.bytes);
}

std::unique_ptr<Exchange> Job::make(const RankReceive& how, const std::string& what) {
  check_tag(how.tag);
  return make_receive({port_, *this, what}, how.from, how.tag, how.bytes);
}

std::unique_ptr<Exchange> Job::make(const RankCollective& collective, const std::string& what) {
  const std::vector<int>& members = collective.members;
  const auto [entry, fresh] = groups_.try_emplace({members, collective.lane});
  Group& group = entry->second;
  if (fresh) {
    call([&](Library& library) {
      return library.make_group(members.data(), static_cast<int>(members.size()), group);
    });
  }
  return make_collective({port_, *this, what}, group, collective);
}

void Job::gather(const void* own, int count, void* all, const std::vector<int>& counts) {
  std::vector<int> starts;
  std::exclusive_scan(counts.begin(), counts.end(), std::back_inserter(starts), 0);
  complete([&](Library& library, Request& request) {
    return library.all_gather(control_group, own, count, all, counts.data(), starts.data(), Element::uint8,
                              request);
  });
}

std::vector<std::string> Job::all_gather(std::string_view own) {
  GRAPHRUN_ASSERT(std::ssize(own) < INT_MAX / size());
  const auto count = static_cast<int>(own.size());
  std::vector<int> counts(size());
  gather(&count, sizeof count, counts.data(), std::vector<int>(size(), sizeof count));
  std::string all(std::reduce(counts.begin(), counts.end()), '\0');
  gather(own.data(), count, all.data(), counts);
  std::vector<std::string> parts;
  size_t first = 0;
  for (const int length : counts) first += parts.emplace_back(all, first, length).size();
  return parts;
}

void Job::broadcast(std::span<std::byte> bytes) {
  for_each_piece(bytes, [&](std::byte* piece, int count) {
    complete([&](Library& library, Request& request) {
      return library.broadcast(control_group, piece, count, request);
    });
  });
}

void Job::barrier() {
  complete([](Library& library, Request& request) { return library.barrier(control_group, request); });
}

void Job::send(int to, std::span<const std::byte> bytes) {
  for_each_piece(bytes, [&](const std::byte* piece, int count) {
    complete([&](Library& library, Request& request) {
      return library.send(control_group, to, data_tag, piece, count, false, request);
    });
  });
}

void Job::receive(int from, std::span<std::byte> bytes) {
  for_each_piece(bytes, [&](std::byte* piece, int count) {
    complete([&](Library& library, Request& request) {
      return library.receive(control_group, from, data_tag, piece, count, request);
    });
  });
}

}  // namespace graphrun::mpi
