// The search and the statistics, on made-up machines whose noise is seeded.
#include "core/measure/race.h"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numbers>

#include "core/base/hash.h"

namespace graphrun {
namespace {

using Catch::Approx;

/// The standard library's distributions differ from one release to the next.
class Noise {
 public:
  explicit Noise(uint64_t seed) : seed_(seed) {}

  double uniform() { return (static_cast<double>(hash_mix(seed_, ++count_) >> 11U) + 0.5) * 0x1p-53; }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

/// Its speed wanders by `drift`, forgetting in `memory` calls, and each call has `jitter` of its own. One
/// call in twenty is held up.
class ShakyMachine {
 public:
  ShakyMachine(uint64_t seed, double drift, double memory, double jitter)
      : noise_(seed), drift_(drift), kept_(std::exp(-1 / memory)), jitter_(jitter), level_(noise_.normal()) {}

  double time(double true_us) {
    level_ = kept_ * level_ + std::sqrt(1 - kept_ * kept_) * noise_.normal();
    const double held_up = noise_.uniform() < 0.05 ? 3 : 1;
    return true_us * held_up * std::exp(drift_ * level_ + jitter_ * noise_.normal());
  }

 private:
  Noise noise_;
  double drift_;
  double kept_;
  double jitter_;
  double level_;
};

struct Raced {
  std::vector<Standing> standings;
  double elapsed_s = 0;

  size_t best() const {
    return std::ranges::find(standings, Verdict::best, &Standing::verdict) - standings.begin();
  }
};

/// A candidate whose time is 0 fails. `time` is told a true time, and the clock.
template <typename Time>
Raced race_on(const std::vector<double>& true_us, double budget_s, double load_s, const Time& time) {
  Raced raced;
  std::vector<bool> loaded(true_us.size());
  const auto take_turn = [&](size_t k, double seconds) -> std::optional<double> {
    raced.elapsed_s += seconds + (loaded[k] ? 0 : load_s);
    loaded[k] = true;
    return true_us[k] > 0 ? std::optional(time(true_us[k], raced.elapsed_s)) : std::nullopt;
  };
  raced.standings = race(true_us.size(), budget_s, {take_turn, [&] { return raced.elapsed_s; }});
  return raced;
}

double exact(double true_us, double /*now_s*/) { return true_us; }

TEST_CASE("on a machine that drifts by a fifth, a race ends within 5% of the best") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Noise noise(seed + 1000);
    std::vector<double> true_us(8);
    for (double& time : true_us) time = 100 * (1 + noise.uniform());
    ShakyMachine machine(seed, 0.2, 100, 0.03);
    const Raced raced = race_on(true_us, 10, 0.2, [&](double time, double) { return machine.time(time); });
    CHECK(true_us[raced.best()] <= 1.05 * std::ranges::min(true_us));
    CHECK(raced.elapsed_s <= 10);
  }
}

TEST_CASE("a machine that keeps getting faster does not favour the last candidate") {
  const Raced raced = race_on({110, 100, 110, 110}, 5, 0.3,
                              [](double time, double now_s) { return time * std::exp(-now_s / 3); });
  CHECK(raced.best() == 1);
}

TEST_CASE("a candidate that is unlucky in its first turns still wins") {
  const Raced raced = race_on(
      {130, 100}, 10, 0, [](double time, double now_s) { return time == 100 && now_s < 0.45 ? 400 : time; });
  CHECK(raced.best() == 1);
}

TEST_CASE("equal candidates are seldom told apart") {
  int told_apart = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    ShakyMachine machine(seed, 0.2, 100, 0.05);
    const Raced raced = race_on({100, 100}, 3, 0, [&](double time, double) { return machine.time(time); });
    told_apart += raced.standings[1 - raced.best()].verdict == Verdict::slower ? 1 : 0;
  }
  CHECK(told_apart <= 2);
}

TEST_CASE("a gain too small to last keeps the first candidate, and a clear loser gets few turns") {
  const Raced raced = race_on({101, 100, 300}, 100, 0, exact);
  CHECK(raced.best() == 0);
  CHECK(raced.standings[1].verdict == Verdict::within_noise);
  CHECK(raced.standings[2].verdict == Verdict::slower);
  CHECK(raced.standings[2].step_us == Approx(300));
  CHECK(raced.standings[2].turns < raced.standings[0].turns / 2);
  CHECK(raced.elapsed_s < 5);
}

TEST_CASE("a race admits only the candidates that it can afford, and passes over one that fails") {
  const Raced raced = race_on({100, 0, 90, 80, 70, 60}, 5, 1, exact);
  CHECK(raced.standings[1].verdict == Verdict::failed);
  CHECK(raced.best() == 2);
  CHECK(raced.standings[3].verdict == Verdict::not_tried);
  CHECK(raced.standings[2].turns > 1);
  CHECK(raced.elapsed_s <= 5);
}

TEST_CASE("Student's t is as the tables have it") {
  for (const auto& [degrees, wanted] : {std::pair(1, 12.706), {2, 4.303}, {3, 3.182}, {9, 2.262}, {60, 2.0}})
    CHECK(student_t(1.96, degrees) == Approx(wanted).epsilon(0.01));
}

TEST_CASE("a trimmed mean ignores the outer fifths") {
  // What is kept is 2 to 7. Clamped to that, the squares sum to 42.5; and t is 2.571 for 5 degrees.
  const Estimate mean = trimmed_mean({-50, 1, 2, 3, 4, 5, 6, 7, 8, 900}, 1.96);
  CHECK(mean.value == 4.5);
  CHECK(mean.high - mean.value == Approx(2.571 * std::sqrt(42.5 / 30)).epsilon(0.01));
  CHECK(std::isinf(trimmed_mean({1}, 1.96).high));
}

/// How many of 100 pairs of runs differ beyond noise. Each process has a speed of its own, within about 2%.
int alarms(double slowdown, double drift, double memory, double jitter) {
  constexpr int steps = 300;
  ShakyMachine machine(7, drift, memory, jitter);
  Noise noise(8);
  const auto run = [&](double true_us) {
    std::vector<double> samples(steps);
    const double own_us = true_us * std::exp(0.015 * noise.normal());
    for (double& sample : samples) sample = machine.time(own_us);
    return samples;
  };
  int count = 0;
  for (int pair = 0; pair < 100; ++pair) {
    const std::vector<double> before = run(100);
    const std::vector<double> after = run(100 * (1 + slowdown));
    const Estimate change = change_between({median_of(before), before}, {median_of(after), after}).step;
    count += change.low > 0 || (slowdown == 0 && change.high < 0) ? 1 : 0;
  }
  return count;
}

TEST_CASE("equal runs are told apart at most once in twenty, however long the machine's moods last") {
  CHECK(alarms(0, 0, 1, 0.001) <= 5);
  CHECK(alarms(0, 0, 1, 0.2) <= 5);
  CHECK(alarms(0, 0.1, 10, 0.02) <= 5);
  CHECK(alarms(0, 0.1, 100, 0.02) <= 5);
  CHECK(alarms(0, 0.05, 300, 0.02) <= 5);
}

TEST_CASE("a slowdown of a fifth is found through jitter and moderate drift") {
  CHECK(alarms(0.2, 0, 1, 0.2) >= 95);
  CHECK(alarms(0.2, 0.03, 100, 0.05) >= 95);
}

TEST_CASE("through heavy drift, a part that changed stands out from those that only drifted") {
  int found = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Noise noise(seed);
    std::vector<double> before(100);
    for (size_t k = 0; k < before.size(); ++k) before[k] = 80 + 0.4 * static_cast<double>(k);
    const auto change = [&](double planted_us, bool backwards) {
      constexpr double drift = 1.1;
      std::vector<PartTimes> parts(20);
      for (PartTimes& part : parts) part = {5, 5 * drift * std::exp(0.03 * noise.normal())};
      parts[7].after_us += planted_us * drift;
      std::vector<double> after = before;
      for (double& sample : after) sample = (sample + planted_us) * drift;
      const TimedRun first{median_of(before), before};
      const TimedRun second{median_of(after), after};
      CHECK(change_between(first, second).step.low < 0);
      if (!backwards) return change_between(first, second, parts);
      for (PartTimes& part : parts) std::swap(part.before_us, part.after_us);
      return change_between(second, first, parts);
    };
    CHECK(change(0, false).step.low < 0);
    const Change loss = change(20, false);
    CHECK(loss.step.low < 0.2);
    found += loss.step.low > 0.15 && loss.standouts == std::vector<size_t>{7} ? 1 : 0;
    CHECK(change(20, true).step.high < -0.1);
  }
  CHECK(found == 20);
}

TEST_CASE("a part in which the process was once held up does not stand out") {
  const std::vector<double> before(100, 100);
  std::vector<double> after(100, 104);
  std::vector<PartTimes> parts(20, {5, 5.2});
  parts[3].after_us += 30;
  CHECK(change_between({100, before}, {104, after}, parts).step.low > 0);
  CHECK(change_between({100, before}, {104, after, 30}, parts).step.low < 0);
  after[50] += 3000;
  CHECK(change_between({100, before}, {104, after}, parts).step.low < 0);
}

}  // namespace
}  // namespace graphrun
