#include "core/ops/attention_parts.h"

#include <limits>

namespace graphrun::ops {

Term multiply_by_heads(Term per_query, Term per_key) {
  const Dim sharing = divide_evenly(per_query.dim(1), per_key.dim(1), "number of query heads");
  const Term grouped =
      reshape(per_query, {per_query.dim(0), per_key.dim(1), sharing * per_query.dim(2), per_query.dim(3)});
  return reshape(batched_matmul(grouped, per_key), join(per_query.dims(0, 3), {per_key.dim(3)}));
}

Term hide_keys(Term scores, const KeyRange& range) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  if (!range.first && !range.end) return scores;
  const Term key = positions_along(scores.builder(), scores.dims(), 3);
  if (range.first) scores = where(less_equal(*range.first, key), scores, hidden);
  return range.end ? where(less(key, *range.end), scores, hidden) : scores;
}

}  // namespace graphrun::ops
