// A counted loop inside one operator, so that its primitives do not grow in number with its sizes.
#pragma once

#include <functional>
#include <unordered_map>

#include "core/ops/term.h"

namespace graphrun::ops {

/// The body of a repeat() loop. Terms from outside it must be brought in by bring() before they are used.
class LoopBody {
 public:
  LoopBody(Term trip, Terms carried) : trip_(trip), carried_(std::move(carried)) {}

  Term trip() const { return trip_; }  ///< This int64 scalar counts the iterations from 0.
  const Terms& carried() const { return carried_; }
  Term bring(Term outer);

  /// Returns the outer values that were brought in as parameters, in order.
  const std::vector<ValueId>& parameters() const { return parameters_; }

 private:
  Term trip_;
  Terms carried_;
  std::vector<ValueId> parameters_;
  std::unordered_map<ValueId, ValueId> brought_;
};

/// Carries `first` through `trips` iterations, an int64 scalar. `step` gives next values of the same types.
Terms repeat(Term trips, const Terms& first, const std::function<Terms(LoopBody&)>& step);

/// Returns the matrix `rows` with the row at the scalar `position` replaced by `row`. A loop that carries the
/// matrix does this in place.
Term with_row(Term rows, Term position, Term row);

}  // namespace graphrun::ops
