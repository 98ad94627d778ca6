// Delay, which stands in for a node of known cost.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

Term delay(const Call& call) {
  constexpr double one_year = 365 * 24 * 3600e6;
  const double microseconds = call.real("us");
  if (!(microseconds >= 0 && microseconds <= one_year)) {
    refuse("the attribute \"us\" must be from 0 microseconds to a year, not {}", microseconds);
  }
  return emit(Delay{microseconds, call.flag("busy")}, {call.input(0)});
}

}  // namespace

Operators timing_operators() { return {{"Delay", 1, all_types, {"input"}, {required("us"), "busy"}, delay}}; }

}  // namespace graphrun::ops
