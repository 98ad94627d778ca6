#include "devices/mpi/monitor.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

namespace graphrun::mpi {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration idle_pause = 10ms;
constexpr Clock::duration busy_pause = 1ms;

// After a failure, these delays expire in this order.
constexpr Clock::duration until_rank_speaks = 400ms;  ///< Then a rank that rank 0 has not heard reports.
constexpr Clock::duration until_first_speaks = 800ms;
constexpr Clock::duration until_rank_ends_all = 5s;

/// Polls `holds` until it is true or `limit` has passed, and returns whether it became true.
bool eventually(Clock::duration limit, const std::function<bool()>& holds) {
  for (const Clock::time_point deadline = Clock::now() + limit; !holds(); std::this_thread::sleep_for(1ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

/// Returns whether the launcher has read all that was written to `descriptor`.
bool is_drained(int descriptor) {
  struct stat status{};
  int unread = 0;
  return ::fstat(descriptor, &status) != 0 || !S_ISFIFO(status.st_mode) ||
         ::ioctl(descriptor, FIONREAD, &unread) != 0 || unread == 0;
}

[[noreturn]] void sleep_for_ever() {
  for (;;) std::this_thread::sleep_for(1h);
}

}  // namespace

Error summarize(const std::map<int, Error>& failures, int size) {
  constexpr size_t most_shown = 4;
  std::vector<std::pair<std::string_view, std::vector<int>>> groups;
  for (const auto& [rank, error] : failures) {
    const std::string_view cause = error.what();
    auto group = std::ranges::find_if(groups, [&](const auto& other) { return other.first == cause; });
    if (group == groups.end()) group = groups.insert(group, {cause, {}});
    group->second.push_back(rank);
  }
  const Error& first = failures.begin()->second;
  if (std::ssize(groups[0].second) == size) return first;
  std::string text;
  for (size_t k = 0; k < std::min(groups.size(), most_shown); ++k) {
    const auto& [cause, ranks] = groups[k];
    const std::string others = ranks.size() > 1 ? fmt::format(" and {} more", ranks.size() - 1) : "";
    text += fmt::format("{}rank {}{}: {}", k == 0 ? "" : "\n", ranks[0], others, cause);
  }
  if (groups.size() > most_shown) text += fmt::format("\nand {} more", groups.size() - most_shown);
  return {first.fault(), text};
}

Monitor::Monitor(Port& port, Reporter report)
    : port_(port), report_(std::move(report)), thread_(&Monitor::watch, this) {}

Monitor::~Monitor() {
  roused_.request();
  thread_.join();
}

void Monitor::abandon(const Error& error) {
  note(port_.world.rank, error);
  roused_.request();
  sleep_for_ever();
}

void Monitor::hold_if_failed() const {
  if (failed_.load(std::memory_order_relaxed)) sleep_for_ever();
}

void Monitor::note(int rank, const Error& error) {
  const std::scoped_lock lock(mutex_);
  failures_.emplace(rank, error);
  failed_.store(true);
}

std::map<int, Error> Monitor::failures() {
  const std::scoped_lock lock(mutex_);
  return failures_;
}

void Monitor::watch() {
  while (!failed_.load() && !roused_.requested())
    roused_.sleep_until(Clock::now() + (look() ? busy_pause : idle_pause));
  if (!failed_.load()) return;
  if (port_.world.rank == 0) speak_for_all();
  tell_first();
}

/// Polls MPI, unless a worker is doing so, and returns whether a transfer depends on the monitor's polling.
bool Monitor::look() {
  const std::unique_lock lock(port_.mutex, std::try_to_lock);
  if (!lock) return false;
  const bool neglected = !std::exchange(port_.polled, false) && port_.bulky > 0;
  // A call that finds nothing to move returns at once.
  constexpr Clock::duration idle_call = 5us;
  const Clock::time_point deadline = Clock::now() + busy_pause;
  for (Clock::time_point start = Clock::now();; start = Clock::now()) {
    take_failures();
    if (!neglected || Clock::now() - start < idle_call || start > deadline) return neglected;
  }
}

/// The port's lock must be held. Like every call of MPI, this also makes progress on the other messages.
void Monitor::take_failures() {
  Library& library = port_.library;
  int from = -1;
  int count = 0;
  while (library.probe(control_group, failure_tag, from, count) == 0 && from >= 0) {
    // The buffer is never freed: if the sender has gone, MPI holds on to it.
    auto& message = *new std::string(count, '\0');
    Request request;
    bool done = false;
    if (library.receive(control_group, from, failure_tag, message.data(), count, request) == 0)
      eventually(until_rank_speaks, [&] { return library.test(request, done) != 0 || done; });
    note(from, done ? Error(static_cast<Fault>(message[0]), message.substr(1))
                    : Error(Fault::run_failed, "it failed, and could not say why"));
  }
}

void Monitor::speak_for_all() {
  eventually(until_first_speaks, [&] {
    if (const std::unique_lock lock(port_.mutex, std::try_to_lock); lock) take_failures();
    return std::ssize(failures()) == port_.world.size;
  });
  end_all(report_(summarize(failures(), port_.world.size)));
}

void Monitor::tell_first() {
  const Error own = failures().begin()->second;
  const std::string message = static_cast<char>(own.fault()) + std::string(own.what());
  Library& library = port_.library;
  Request request;
  bool sent = false;
  bool lost = false;
  const bool heard = eventually(until_rank_speaks, [&] {
    const std::unique_lock lock(port_.mutex, std::try_to_lock);
    bool done = false;
    if (lock && !std::exchange(sent, true)) {
      lost = library.send(control_group, 0, failure_tag, message.data(), static_cast<int>(message.size()),
                          true, request) != 0;
    }
    if (lock && !lost) lost = library.test(request, done) != 0;
    return done && !lost;
  });
  const auto speak = [&] { return report_(summarize(failures(), port_.world.size)); };
  const int status = heard ? 0 : speak();
  // Rank 0 may still be on its way to the same error, by way of something that it needs from this rank.
  eventually(until_rank_ends_all, [&] {
    if (const std::unique_lock lock(port_.mutex, std::try_to_lock); lock) take_failures();
    return false;
  });
  end_all(heard ? speak() : status);
}

void Monitor::end_all(int status) {
  // A launcher may drop what it has not yet passed on.
  static_cast<void>(std::fflush(nullptr));
  eventually(1s, [] { return is_drained(STDOUT_FILENO) && is_drained(STDERR_FILENO); });
  std::this_thread::sleep_for(50ms);
  // A thread that is stuck inside MPI must not keep the job alive.
  eventually(1s, [&] { return port_.mutex.try_lock(); });
  // MPI's own notice would only bury ours.
  [[maybe_unused]] const std::FILE* silenced = std::freopen("/dev/null", "w", stderr);
  port_.library.abort(status);
  ::_exit(status);
}

}  // namespace graphrun::mpi
