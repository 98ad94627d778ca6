// Finds the steps of a cluster that one loop can do two at a time.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {

struct StepPair {
  MapLoop loop;
  std::array<int, 3> args;  ///< The loop takes these steps.
};

/// Returns the pairs by their later steps, and marks their earlier ones as `absorbed`. It leaves alone the
/// steps that are marked already.
std::map<int, StepPair> find_pairs(const Fused& fused, std::vector<bool>& absorbed);

}  // namespace graphrun::cpu
