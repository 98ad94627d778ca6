#include "core/measure/race.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/base/hash.h"

namespace graphrun {
namespace {

/// Two loads of one plan differ persistently in speed by about this fraction.
constexpr double negligible = 0.02;

struct Runner {
  std::map<size_t, double> log_us;  ///< The logarithm of the step's time, by round.
  double turn_s = 0;                ///< The duration of the latest turn.
  bool failed = false;
};

/// Returns the logarithm of how many times longer `a` takes than `b`, from the rounds that both were in.
Estimate gap(const Runner& a, const Runner& b) {
  // The confidence is 99%, since the test is repeated for every candidate and after every round.
  constexpr double z = 2.58;
  std::vector<double> gaps;
  for (const auto& [round, time] : a.log_us) {
    if (const auto other = b.log_us.find(round); other != b.log_us.end())
      gaps.push_back(time - other->second);
  }
  return trimmed_mean(std::move(gaps), z);
}

class Race {
 public:
  Race(size_t candidates, double budget_s, const Racetrack& track)
      : track_(track),
        budget_s_(budget_s),
        turn_s_(std::clamp(budget_s / 20 / static_cast<double>(candidates), 0.005, 0.05)),
        runners_(candidates) {}

  std::vector<Standing> run() {
    // The first turn pays for loading, and one turn says little, so half of the time is kept for more.
    for (size_t k = 0; k < runners_.size(); ++k) {
      const double now = track_.elapsed_s();
      if (k > 0 && (now + runners_[0].turn_s > budget_s_ || (k > 1 && now > budget_s_ / 2))) break;
      take_turn(k, 0);
    }
    for (size_t round = 1; entered().size() > 1 && !is_settled(round); ++round) {
      if (!run_round(round)) break;
    }
    return standings();
  }

 private:
  void take_turn(size_t candidate, size_t round) {
    Runner& runner = runners_[candidate];
    const double start = track_.elapsed_s();
    const std::optional<double> step_us = track_.take_turn(candidate, turn_s_);
    runner.turn_s = track_.elapsed_s() - start;
    runner.failed = !step_us;
    if (step_us) runner.log_us[round] = std::log(*step_us);
  }

  std::vector<size_t> entered() const {
    std::vector<size_t> all;
    for (size_t k = 0; k < runners_.size(); ++k) {
      if (!runners_[k].failed && !runners_[k].log_us.empty()) all.push_back(k);
    }
    return all;
  }

  /// Returns the candidate that does least badly against its strongest rival.
  size_t leader() const {
    const std::vector<size_t> all = entered();
    return std::ranges::min(all, {}, [&](size_t k) {
      double worst = 0;
      for (const size_t rival : all) worst = std::max(worst, gap(runners_[k], runners_[rival]).value);
      return worst;
    });
  }

  bool is_behind(size_t candidate, size_t best) const {
    const Estimate behind = gap(runners_[candidate], runners_[best]);
    return behind.low > negligible || (runners_[candidate].log_us.size() >= 2 && behind.value > 1);
  }

  /// Returns true once more rounds would not change the answer by anything that matters.
  bool is_settled(size_t rounds) const {
    constexpr size_t fewest_rounds = 17;
    constexpr size_t most_rounds = 256;
    if (rounds < fewest_rounds || rounds > most_rounds) return rounds > most_rounds;
    const size_t best = leader();
    return std::ranges::all_of(entered(), [&](size_t k) {
      return k == best || gap(runners_[k], runners_[best]).low > -negligible / 2;
    });
  }

  /// Returns false once the budget is spent.
  bool run_round(size_t round) {
    const size_t best = leader();
    std::vector<size_t> order = entered();
    // What made a candidate look slow may have passed, so now and then all have a turn.
    if (!std::has_single_bit(round)) std::erase_if(order, [&](size_t k) { return is_behind(k, best); });
    std::ranges::sort(order, {}, [&](size_t k) { return hash_mix(round, k); });
    for (const size_t k : order) {
      if (track_.elapsed_s() + runners_[k].turn_s > budget_s_) return false;
      take_turn(k, round);
    }
    return true;
  }

  std::vector<Standing> standings() const {
    std::vector<Standing> all(runners_.size());
    for (size_t k = 0; k < all.size(); ++k) {
      if (runners_[k].failed) all[k].verdict = Verdict::failed;
    }
    const std::vector<size_t> field = entered();
    if (field.empty()) return all;
    const Runner& fastest = runners_[leader()];
    const size_t best = *std::ranges::find_if(field, [&](size_t k) {
      return &runners_[k] == &fastest || gap(runners_[k], fastest).value < negligible;
    });
    std::vector<double> times;
    for (const auto& entry : runners_[best].log_us) times.push_back(entry.second);
    for (const size_t k : field) {
      const Estimate behind = gap(runners_[k], runners_[best]);
      const Estimate slowdown{std::expm1(behind.value), std::expm1(behind.low), std::expm1(behind.high)};
      const bool slower = behind.low > 0 && behind.value > negligible;
      all[k] = {slower ? Verdict::slower : Verdict::within_noise, static_cast<int>(runners_[k].log_us.size()),
                std::exp(median_of(times) + behind.value), slowdown};
    }
    all[best].verdict = Verdict::best;
    return all;
  }

  const Racetrack& track_;
  double budget_s_;
  double turn_s_;
  std::vector<Runner> runners_;
};

}  // namespace

std::vector<Standing> race(size_t candidates, double budget_s, const Racetrack& track) {
  return Race(candidates, budget_s, track).run();
}

}  // namespace graphrun
