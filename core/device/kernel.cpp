#include "core/device/kernel.h"

#include <algorithm>

namespace graphrun {
namespace {

bool takes(const Step& step, int earlier) {
  if (step.kind == Step::Kind::lookup) return step.args[1] == earlier;
  if (step.kind != Step::Kind::apply) return false;
  return std::ranges::count(std::span(step.args).first(info(step.function).arity), earlier) > 0;
}

/// Steps run in order at each position, and a result is stored no sooner than its step. So the input
/// must be read only at that position, and only by steps up to the result's.
bool fused_may_overwrite(const Fused& fused, int input, size_t output) {
  if (!std::holds_alternative<std::monostate>(fused.head) || fused.tail) return false;
  const int stored = fused.results[output].step;
  for (int index = 0; index < std::ssize(fused.steps); ++index) {
    const Step& step = fused.steps[index];
    const bool indexed = step.kind == Step::Kind::lookup || step.kind == Step::Kind::gather;
    if (indexed && (step.args[0] == input || (step.kind == Step::Kind::gather && step.args[1] == input)))
      return false;
    if (step.kind != Step::Kind::load || step.args[0] != input) continue;
    if (std::ranges::count(fused.results, index, &Fused::Result::step) > 0) return false;
    const auto later = std::span(fused.steps).subspan(stored + 1);
    if (std::ranges::any_of(later, [&](const Step& other) { return takes(other, index); })) return false;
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
