// Finds the fastest of some candidates on a machine whose speed changes.
//
// They take short turns, in rounds, and are compared only within a round, so what slows the machine for a
// while slows them all. One that is clearly slower is visited ever more seldom, which leaves the time to the
// close ones.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/trace/estimate.h"

namespace graphrun {

struct Racetrack {
  /// Runs a candidate for about that many seconds, and gives its median step; nothing if it cannot run.
  std::function<std::optional<double>(size_t candidate, double seconds)> take_turn;
  std::function<double()> elapsed_s;
};

enum class Verdict : uint8_t { best, within_noise, slower, not_tried, failed };

struct Standing {
  Verdict verdict = Verdict::not_tried;
  int turns = 0;
  double step_us = 0;  ///< The best's median, scaled by how this one compares with it.
  Estimate slowdown;   ///< Beside the best, as a fraction.
};

/// One standing for each candidate. They are tried in order, for as long as the budget allows, and the first
/// always is. Of those that are as good as equal, the first is the best.
std::vector<Standing> race(size_t candidates, double budget_s, const Racetrack& track);

}  // namespace graphrun
