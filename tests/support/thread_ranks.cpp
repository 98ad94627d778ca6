#include "tests/support/thread_ranks.h"

#include <algorithm>
#include <barrier>
#include <cstdio>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "core/ir/evaluate.h"

namespace graphrun::testing {
namespace {

/// One rank's side of something that several take part in.
struct Side {
  std::byte* to;
  const std::byte* from;
  int64_t bytes;
  std::atomic<int>* pending;
};

/// Each member's sides, in the order in which it started them.
using Queues = std::vector<std::deque<Side>>;

struct Meeting {
  explicit Meeting(int size) : said(size), all(size) {}

  /// Once each of `count` members has a side in the queues of `key`, `act` gets their first ones.
  void join(const std::vector<int>& key, size_t member, size_t count, Side side,
            const std::function<void(const std::vector<Side>&)>& act) {
    const std::scoped_lock lock(mutex);
    Queues& waiting = queues[key];
    waiting.resize(count);
    waiting[member].push_back(side);
    if (std::ranges::any_of(waiting, &std::deque<Side>::empty)) return;
    std::vector<Side> sides;
    for (std::deque<Side>& queue : waiting) {
      sides.push_back(queue.front());
      queue.pop_front();
      GRAPHRUN_ASSERT(sides.back().bytes == side.bytes);
    }
    act(sides);
    for (const Side& each : sides) --*each.pending;
  }

  std::mutex mutex;
  std::map<std::vector<int>, Queues> queues;
  std::vector<std::string> said;
  std::barrier<> all;
};

void copy_across(const std::vector<Side>& sides) { std::copy_n(sides[0].from, sides[0].bytes, sides[1].to); }

void carry_out(const RankCollective& how, const std::vector<Side>& sides) {
  const int64_t size = size_of(how.dtype);
  Tensor whole(how.dtype, {how.count});
  std::vector<int64_t> starts;
  std::exclusive_scan(how.parts.begin(), how.parts.end(), std::back_inserter(starts), int64_t{0});
  for (size_t k = 0; k < sides.size(); ++k) {
    const bool gathers = how.kind == Collective::Kind::all_gather;
    const int64_t taken = (gathers ? how.parts[k] : how.count) * size;
    const int64_t given = (how.kind == Collective::Kind::reduce_scatter ? how.parts[k] : how.count) * size;
    GRAPHRUN_ASSERT(sides[k].from + taken <= sides[k].to || sides[k].to + given <= sides[k].from);
    Tensor offered = gathers || k == 0 ? whole : Tensor(how.dtype, {how.count});
    std::copy_n(sides[k].from, taken, offered.mutable_data() + (gathers ? starts[k] * size : 0));
    if (!gathers && k > 0)
      whole = evaluate(Map{function_of(how.combiner), how.dtype}, std::array{whole, offered})[0];
  }
  for (size_t k = 0; k < sides.size(); ++k) {
    const bool scatters = how.kind == Collective::Kind::reduce_scatter;
    std::copy_n(whole.data() + (scatters ? starts[k] * size : 0),
                (scatters ? how.parts[k] : how.count) * size, sides[k].to);
  }
}

class Pending final : public Exchange {
 public:
  Pending(int count, int64_t bytes, std::function<void(Side)> post)
      : count_(count), bytes_(bytes), post_(std::move(post)) {}

  void start(std::byte* to, const std::byte* from) override {
    GRAPHRUN_ASSERT(pending_.exchange(count_) == 0);
    post_({to, from, bytes_, &pending_});
  }

  bool done() override { return pending_ == 0; }

 private:
  int count_;
  int64_t bytes_;
  std::function<void(Side)> post_;
  std::atomic<int> pending_ = 0;
};

class ThreadRank final : public Ranks {
 public:
  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.said.size()); }

  std::unique_ptr<Exchange> make_exchange(const PlannedExchange& planned) override {
    return std::visit([&](const auto& how) { return make(how); }, planned.how);
  }

  std::unique_ptr<Exchange> make(const RankSend& how) {
    return std::make_unique<Pending>(how.to.size(), how.bytes, [=, this](Side side) {
      for (const int other : how.to) meeting_.join({message, rank_, other, how.tag}, 0, 2, side, copy_across);
    });
  }

  std::unique_ptr<Exchange> make(const RankReceive& how) {
    return std::make_unique<Pending>(1, how.bytes, [=, this](Side side) {
      meeting_.join({message, how.from, rank_, how.tag}, 1, 2, side, copy_across);
    });
  }

  std::unique_ptr<Exchange> make(const RankCollective& how) {
    std::vector<int> key = how.members;
    key.push_back(how.lane);
    const auto member = std::ranges::find(how.members, rank_) - how.members.begin();
    return std::make_unique<Pending>(1, how.count * size_of(how.dtype), [=, this](Side side) {
      meeting_.join(key, member, how.members.size(), side, [&](const auto& sides) { carry_out(how, sides); });
    });
  }

  std::vector<std::string> all_gather(std::string_view own) override {
    meeting_.said[rank_] = own;
    barrier();
    std::vector<std::string> all = meeting_.said;
    barrier();
    return all;
  }

  void broadcast(std::span<std::byte> bytes) override {
    const std::string first =
        all_gather({reinterpret_cast<const char*>(bytes.data()), is_first() ? bytes.size() : 0})[0];
    if (!is_first()) std::ranges::copy(std::as_bytes(std::span(first)), bytes.begin());
  }

  void barrier() override { meeting_.all.arrive_and_wait(); }

  void send(int to, std::span<const std::byte> bytes) override {
    await(*make(RankSend{{to}, -1, std::ssize(bytes)}), nullptr, bytes.data());
  }

  void receive(int from, std::span<std::byte> bytes) override {
    await(*make(RankReceive{from, -1, std::ssize(bytes)}), bytes.data(), nullptr);
  }

  void limit_waits(Clock::duration /*limit*/) override {}

  [[noreturn]] void abandon(const Error& error) override {
    assertion_failed(error.what(), __FILE__, __LINE__);
  }

 private:
  static constexpr int message = -1;  ///< It starts the keys that are not a collective's.

  static void await(Exchange& exchange, std::byte* to, const std::byte* from) {
    for (exchange.start(to, from); !exchange.done();)
      std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

  Meeting& meeting_;
  int rank_;
};

}  // namespace

void on_ranks(int size, const std::function<void(Ranks&)>& body) {
  Meeting meeting(size);
  std::vector<std::future<void>> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      ThreadRank ranks(meeting, rank);
      body(ranks);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace graphrun::testing
