// A counted loop inside one operator, so that its primitives do not grow in number with its sizes.
#pragma once

#include <functional>
#include <unordered_map>

#include "core/ops/term.h"

namespace graphrun::ops {

/// Where one trip is written. Terms from outside it must be brought in before they are used.
class LoopBody {
 public:
  LoopBody(Term trip, Terms carried) : trip_(trip), carried_(std::move(carried)) {}

  Term trip() const { return trip_; }  ///< An int64 scalar, from 0.
  const Terms& carried() const { return carried_; }
  Term bring(Term outer);

  /// What was brought in as a parameter, in order.
  const std::vector<ValueId>& parameters() const { return parameters_; }

 private:
  Term trip_;
  Terms carried_;
  std::vector<ValueId> parameters_;
  std::unordered_map<ValueId, ValueId> brought_;
};

/// Carries `first` through `trips` trips, an int64 scalar. `step` gives the next values, of the same types.
Terms repeat(Term trips, const Terms& first, const std::function<Terms(LoopBody&)>& step);

/// The matrix `rows` with the elements of `row` at the scalar `position`. A loop that carries it does this in
/// place.
Term with_row(Term rows, Term position, Term row);

}  // namespace graphrun::ops
