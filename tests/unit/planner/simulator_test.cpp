// The simulator on schedules whose lengths can be worked out by hand.
#include "core/cost/simulator.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

namespace graphrun::testing {
namespace {

using Catch::Approx;
using Jobs = std::vector<SimulatedJob>;
using Kind = SimulatedJob::Kind;

/// Threads start at once, and never pause.
SimulatedPool pool_of(int workers, int cores) {
  return {.workers = workers, .cores = cores, .inter_op = workers, .intra_op = cores, .poll_spin_us = 1e9};
}

SimulatedJob compute(double us, std::vector<int> after = {}, int threads = 1) {
  return {.kind = Kind::compute,
          .after = std::move(after),
          .kernels = {{threads == 1 ? Timing::fixed(us) : Timing{us, 0, us}, threads}},
          .offered = true,
          .priority = us};
}

SimulatedJob queued(double us, int stream, int gpu) {
  return {.kind = Kind::enqueue, .kernels = {{Timing::fixed(us)}}, .stream = stream, .gpu = gpu};
}

TEST_CASE("as many jobs overlap as there are slots, if they need no core") {
  Jobs jobs(4, compute(50));
  for (SimulatedJob& job : jobs) job.kernels[0].sleeps = true;
  for (const int slots : {1, 2, 4}) {
    SimulatedPool pool = pool_of(4, 2);
    pool.inter_op = slots;
    CHECK(simulate(jobs, pool) == Approx(200 / slots));
  }
}

TEST_CASE("threads beyond the cores gain nothing on work that computes") {
  CHECK(simulate(Jobs(4, compute(50)), pool_of(4, 2)) == Approx(100));
}

TEST_CASE("the most critical job goes first") {
  CHECK(simulate({compute(10), compute(10), compute(20)}, pool_of(2, 2)) == Approx(20));
}

TEST_CASE("cheap jobs stay with the thread that made them ready") {
  Jobs jobs(3, compute(1));
  for (SimulatedJob& job : jobs) job.offered = false;
  CHECK(simulate(jobs, pool_of(4, 4)) == Approx(3));
}

TEST_CASE("a worker joins a kernel only once it is idle, and only within --intra-op") {
  const Jobs jobs = {compute(3000, {}, 2), compute(1000)};
  SimulatedPool pool = pool_of(2, 2);
  CHECK(simulate(jobs, pool) == Approx(1000 + 2000 / 2).margin(join_us));
  pool.intra_op = 1;
  CHECK(simulate(jobs, pool) == Approx(3000));
}

TEST_CASE("a worker that has fallen asleep is late") {
  SimulatedPool pool = pool_of(2, 2);
  pool.spin_us = 300;
  pool.wake_us = 40;
  CHECK(simulate({compute(100), compute(50, {0}), compute(50, {0})}, pool) == Approx(150));
  CHECK(simulate({compute(400), compute(50, {0}), compute(50, {0})}, pool) == Approx(490));
}

TEST_CASE("a team takes only its own jobs, and each host has its own cores") {
  SimulatedPool teams = pool_of(2, 2);
  teams.teams = 2;
  Jobs jobs(2, compute(100));
  CHECK(simulate(jobs, teams) == Approx(200));
  jobs[1].team = 1;
  CHECK(simulate(jobs, teams) == Approx(100));
  jobs[1] = compute(100);
  jobs[1].host = 1;
  CHECK(simulate(jobs, pool_of(1, 1)) == Approx(100));
}

TEST_CASE("streams run in order, and share their GPU or else the host's cores") {
  CHECK(simulate({queued(100, 0, -1), queued(100, 0, -1)}, pool_of(2, 2)) == Approx(200));
  CHECK(simulate({queued(100, 0, -1), queued(100, 1, -1)}, pool_of(2, 2)) == Approx(100));
  CHECK(simulate({queued(100, 0, -1), compute(100)}, pool_of(1, 1)) == Approx(200));
  CHECK(simulate({queued(100, 0, 0), compute(100)}, pool_of(1, 1)) == Approx(100));
  CHECK(simulate({queued(100, 0, 0), queued(100, 1, 0)}, pool_of(2, 2)) == Approx(200));
  CHECK(simulate({queued(100, 0, 0), queued(100, 1, 1)}, pool_of(2, 2)) == Approx(100));
}

TEST_CASE("a copy waits for its kernel, and copies through one port for each other") {
  const SimulatedJob copy{
      .after = {0}, .finished = {0}, .from_port = 0, .busy_us = 30, .latency_us = 5, .polled = true};
  const Jobs jobs = {queued(100, 0, 0), copy, copy, compute(10, {1, 2})};
  CHECK(simulate(jobs, pool_of(1, 1)) == Approx(100 + 30 + 30 + 5 + 10));
  CHECK(critical_path_us(jobs, 1) == Approx(100 + 30 + 5 + 10));
}

TEST_CASE("the end of a copy is not noticed while every worker is busy") {
  const SimulatedJob copy{.latency_us = 5, .polled = true};
  SimulatedJob kernel = queued(100, 0, 0);
  kernel.after = {0};
  CHECK(simulate({copy, compute(50), kernel}, pool_of(1, 1)) == Approx(150));
  CHECK(simulate({copy, compute(50), kernel}, pool_of(2, 2)) == Approx(105));
}

TEST_CASE("the best count of threads is the quickest of all") {
  for (const double work : {0.1, 3.0, 40.0, 500.0, 1e6}) {
    const Timing time{work, 1, work};
    for (int threads = 1; threads <= 64; ++threads) CHECK(time.on(time.best_threads(64)) <= time.on(threads));
  }
}

}  // namespace
}  // namespace graphrun::testing
