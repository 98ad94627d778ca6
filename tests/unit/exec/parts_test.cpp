// The parts that the pool and the executor are made of, each alone.
#include <array>
#include <barrier>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <latch>
#include <thread>

#include "core/base/error.h"
#include "core/exec/parker.h"
#include "core/exec/ready_queue.h"
#include "core/exec/rendezvous.h"
#include "core/exec/shared_loop.h"

namespace graphrun {
namespace {

using Side = Rendezvous::Side;

struct Token final : Job {
  int taken = 0;
  void run(Worker& /*worker*/) override {}
};

TEST_CASE("a queue gives its most critical job first, and nothing when it is empty") {
  std::array<Token, 4> jobs;
  ReadyQueue queue;
  for (const int priority : {1, 3, 0, 2}) {
    jobs[priority].priority = priority;
    queue.push(jobs[priority]);
  }
  for (const int priority : {3, 2, 1, 0}) CHECK(queue.pop() == &jobs[priority]);
  CHECK(queue.pop() == nullptr);
}

TEST_CASE("thieves take each job exactly once while the owner adds more") {
  std::vector<Token> jobs(2000);
  ReadyQueue queue;
  std::atomic<size_t> left = jobs.size();
  const auto steal = [&] {
    while (left > 0) {
      if (Job* job = queue.pop()) {
        ++static_cast<Token*>(job)->taken;
        --left;
      }
    }
  };
  {
    const std::array thieves = {std::jthread(steal), std::jthread(steal)};
    for (Token& job : jobs) queue.push(job);
  }
  CHECK(std::ranges::count(jobs, 1, &Token::taken) == std::ssize(jobs));
}

TEST_CASE("a wake that comes between preparing and sleeping is not lost") {
  Parker parker;
  parker.prepare();
  CHECK(parker.wake());
  CHECK_FALSE(parker.wake());
  parker.sleep();
}

TEST_CASE("a thread that is not parked cannot be woken") {
  Parker parker;
  CHECK_FALSE(parker.wake());
  parker.prepare();
  parker.cancel();
  CHECK_FALSE(parker.wake());
  parker.prepare();
  parker.sleep(std::chrono::microseconds(1));
  CHECK_FALSE(parker.wake());
}

TEST_CASE("two threads that sleep until it is their turn never both sleep") {
  constexpr int turns = 4000;
  std::array<Parker, 2> parkers;
  std::atomic<int> turn = 0;
  const auto play = [&](int side) {
    for (int mine = side; mine < turns; mine += 2) {
      while (turn != mine) {
        parkers[side].prepare();
        turn == mine ? parkers[side].cancel() : parkers[side].sleep();
      }
      ++turn;
      parkers[1 - side].wake();
    }
  };
  std::thread other(play, 1);
  play(0);
  other.join();
  CHECK(turn == turns);
}

TEST_CASE("with no helper, a loop's owner runs every part, and then no seat is left") {
  SharedLoop loop;
  std::vector<int64_t> parts;
  const auto note = [&](int64_t part, int lane) { parts.push_back(lane == 0 ? part : -1); };
  const Parallel::Body body = note;
  loop.open(3, 2, body);
  CHECK(loop.has_seat());
  loop.finish();
  CHECK(parts == std::vector<int64_t>{0, 1, 2});
  CHECK(loop.take_seat() == 0);
}

TEST_CASE("each helper of a loop gets its own lane, and the first part stays the owner's") {
  SharedLoop loop;
  std::vector<int> lanes(3, -1);
  const auto note = [&](int64_t part, int lane) { lanes[part] = lane; };
  const Parallel::Body body = note;
  loop.open(3, 2, body);
  CHECK(loop.take_seat() == 2);
  CHECK(loop.take_seat() == 1);
  CHECK(loop.take_seat() == 0);
  loop.help(2);
  loop.help(1);
  loop.finish();
  CHECK(lanes == std::vector{0, 2, 2});
}

TEST_CASE("a loop's owner waits for a helper's part, rethrows its exception, and can loop again") {
  SharedLoop loop;
  std::latch both_inside(2);
  const auto throwing = [&](int64_t part, int /*lane*/) {
    both_inside.arrive_and_wait();
    if (part == 1) fail("part {} failed", part);
  };
  const Parallel::Body first = throwing;
  loop.open(2, 1, first);
  const std::jthread helper([&] { loop.help(loop.take_seat()); });
  CHECK_THROWS_WITH(loop.finish(), "part 1 failed");

  int calls = 0;
  const auto counting = [&](int64_t /*part*/, int /*lane*/) { ++calls; };
  const Parallel::Body second = counting;
  loop.open(2, 1, second);
  loop.finish();
  CHECK(calls == 2);
}

TEST_CASE("at a rendezvous either side may come first, and the slot is then free again") {
  Rendezvous rendezvous(2);
  const TransferId slot(1);
  for (const auto [first, second] : {std::pair(Side::send, Side::recv), std::pair(Side::recv, Side::send)}) {
    CHECK_FALSE(rendezvous.arrive(slot, first));
    CHECK(rendezvous.waiting(slot) == first);
    CHECK(rendezvous.waiting(TransferId(0)) == Side::nobody);
    CHECK(rendezvous.arrive(slot, second));
    CHECK(rendezvous.waiting(slot) == Side::nobody);
  }
}

TEST_CASE("of two sides that race to a rendezvous, one does the work, and sees what the other wrote") {
  constexpr int rounds = 1000;
  Rendezvous rendezvous(1);
  std::barrier start(2);
  std::array<int, 2> written{};
  int meetings = 0;
  const auto race = [&](int own, Side side) {
    for (int round = 1; round <= rounds; ++round) {
      start.arrive_and_wait();
      written[own] = round;
      if (rendezvous.arrive(TransferId(0), side) && written[1 - own] == round) ++meetings;
    }
  };
  std::thread other(race, 1, Side::recv);
  race(0, Side::send);
  other.join();
  CHECK(meetings == rounds);
}

}  // namespace
}  // namespace graphrun
