// Finds the fastest of some candidates on a machine whose speed changes.
//
// The candidates take short turns, in rounds, and are compared only within a round, so what slows the machine
// for a while slows them all. A candidate that is clearly slower runs ever more seldom, which leaves the time
// to the close ones.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/trace/estimate.h"

namespace graphrun {

struct Racetrack {
  /// Runs a candidate for about `seconds`, and returns its median step's time, or nothing if it cannot run.
  std::function<std::optional<double>(size_t candidate, double seconds)> take_turn;
  std::function<double()> elapsed_s;
};

enum class Verdict : uint8_t { best, within_noise, slower, not_tried, failed };

struct Standing {
  Verdict verdict = Verdict::not_tried;
  int turns = 0;
  double step_us = 0;  ///< The best candidate's median, scaled by this one's slowdown.
  Estimate slowdown;   ///< How much slower it is than the best, as a fraction.
};

/// Returns a standing for each candidate. Candidates are tried in order, while the budget lasts, and the
/// first always is. Among candidates that are practically equal, the earliest counts as the best.
std::vector<Standing> race(size_t candidates, double budget_s, const Racetrack& track);

}  // namespace graphrun
