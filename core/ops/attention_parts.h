// What the forms of attention share: their products, the masks that follow from positions, and the cache.
#pragma once

#include <optional>

#include "core/ops/axes.h"

namespace graphrun::ops {

/// Multiplies [batch, heads, queries, n] by [batch, key heads, n, m]. Query heads that share a key head are
/// more rows of one matrix, so keys and values are never repeated.
Term multiply_by_heads(Term per_query, Term per_key);

/// Each query sees the keys [first, end). Both are int64, and broadcast to [batch, heads, queries, 1].
struct KeyRange {
  std::optional<Term> first;
  std::optional<Term> end;

  void begin_from(Term position) { first = first ? max(*first, position) : position; }
  void end_by(Term position) { end = end ? min(*end, position) : position; }
};

/// Makes the scores outside the range -infinity. An Attention kernel does that without storing a mask.
Term hide_keys(Term scores, const KeyRange& range);

}  // namespace graphrun::ops
