#include "core/device/kernel.h"

#include <algorithm>

#include "core/ir/clusters.h"

namespace graphrun {
namespace {

/// A cluster's steps run in order at each position, and a result is stored no sooner than its step. So the
/// input must be read only at that position, and only by steps up to the result's.
bool fused_may_overwrite(const Fused& fused, int input, size_t output) {
  if (!std::holds_alternative<std::monostate>(fused.head) || fused.tail) return false;
  const int stored = fused.results[output].step;
  for (int index = 0; index < std::ssize(fused.steps); ++index) {
    const Step& step = fused.steps[index];
    if (indexes_input(step, input)) return false;
    if (step.kind != Step::Kind::load || step.args[0] != input) continue;
    if (std::ranges::count(fused.results, index, &Fused::Result::step) > 0) return false;
    const auto later = std::span(fused.steps).subspan(stored + 1);
    const auto takes_it = [&](const Step& other) {
      return std::ranges::count(earlier_steps(other), index) > 0;
    };
    if (std::ranges::any_of(later, takes_it)) return false;
  }
  return true;
}

}  // namespace

bool may_overwrite(const Primitive& primitive, size_t input, size_t output) {
  if (const auto* fused = std::get_if<Fused>(&primitive))
    return fused_may_overwrite(*fused, static_cast<int>(input), output);
  return is_any_of<Scatter>(primitive) && input == 0;
}

}  // namespace graphrun
