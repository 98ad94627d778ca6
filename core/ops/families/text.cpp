// TfIdfVectorizer, on tokens that are integers.
#include <algorithm>
#include <array>

#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// Returns how many of the sorted `keys` are below each element of `x`, by a binary search. If all are, it
/// gives the last position.
Term search_sorted(const Shape& keys, Term x) {
  const Term table = constant(x.builder(), Tensor::of({std::ssize(keys)}, keys));
  Term low = filled(x.builder(), DType::int64, x.dims(), 0);
  for (int64_t left = std::ssize(keys); left > 1; left -= left / 2) {
    const Term middle = low + Dim(left / 2);
    low = where(less(take(table, 0, middle - Dim(1)), x), middle, low);
  }
  return low;
}

/// Numbers below this are looked up in a table, and are not searched for.
constexpr int64_t longest_table = 1 << 17;

/// Returns the place of each element of `x` among the distinct `numbers`, or their count if it is none of
/// them. The numbers are replaced by their own places.
Term rank_among(Shape& numbers, Term x) {
  Shape keys = numbers;
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  for (int64_t& number : numbers) number = std::ranges::lower_bound(keys, number) - keys.begin();
  if (keys.front() >= 0 && keys.back() < longest_table) {
    // The table has an entry on either side, for the numbers beyond it.
    Shape places(keys.back() + 3, std::ssize(keys));
    for (int64_t place = 0; place < std::ssize(keys); ++place) places[keys[place] + 1] = place;
    const Term table = constant(x.builder(), Tensor::of({std::ssize(places)}, places));
    return take(table, 0, clamp(x, Dim(-1), Dim(keys.back() + 1)) + Dim(1));
  }
  const Term place = search_sorted(keys, x);
  const Term found = take(constant(x.builder(), Tensor::of({std::ssize(keys)}, keys)), 0, place);
  return where(equal(found, x), place, Dim(std::ssize(keys)));
}

/// Counts how often each of the `grams`, which have `length` tokens, occurs in each row of `tokens`, with up
/// to `skips` tokens between its own. The result is [grams, rows].
Term occurrences(Term tokens, Shape grams, int64_t length, int64_t skips) {
  Builder& builder = tokens.builder();
  const int64_t count = std::ssize(grams) / length;
  const Dim rows = tokens.dim(0);
  const Dim width = tokens.dim(1);
  const Dim gaps =
      length == 1 ? 1 : Dim::derived(std::min(skips, width.size()) + 1, "gaps", std::array{width});
  const Term steps = positions_along(builder, {gaps, width}, 0) + 1;
  const Term words = rank_among(grams, tokens);
  const int64_t unknown = std::ranges::max(grams) + 1;
  // Prefixes are numbered one token at a time, so that a number and the next word always fit in one key.
  Shape prefixes(count);
  Term prefix = filled(builder, DType::int64, {}, 0);
  for (int64_t k = 0; k < length; ++k) {
    const Term at = steps * Dim(k) + iota(builder, width);
    const Term word = length == 1 ? unsqueeze(words, 1)
                                  : where(less(at, width), take(words, 1, min(at, width - 1)), Dim(unknown));
    for (int64_t gram = 0; gram < count; ++gram)
      prefixes[gram] = (prefixes[gram] * (unknown + 1)) + grams[(gram * length) + k];
    prefix = length == 1 ? word : rank_among(prefixes, prefix * Dim(unknown + 1) + word);
  }
  const Dim places = std::ranges::max(prefixes) + 2;
  const Term cells = merge_axes(prefix * rows + positions_along(builder, prefix.dims(), 0), 0, 3);
  const Term tally =
      emit(Scatter{Combiner::sum}, {filled(builder, DType::float32, {places * rows, 1}, 0), cells,
                                    filled(builder, DType::float32, {cells.dim(0), 1}, 1)});
  return take(reshape(tally, {places, rows}), 0, constant(builder, Tensor::of({count}, prefixes)));
}

Term tf_idf(const Call& call) {
  if (call.has("pool_strings")) refuse("the type string is not supported");
  const Term given = cast(call.input(0), DType::int64);
  const Term tokens = given.rank() < 2 ? reshape(given, {1, product(given.dims())}) : given;
  require_rank(tokens, 2, "the input");
  const Shape pool = call.integers("pool_int64s").value_or(Shape());
  const Shape columns = call.integers("ngram_indexes").value_or(Shape());
  Shape starts = call.integers("ngram_counts").value_or(Shape());
  starts.push_back(std::ssize(pool));
  if (starts[0] != 0 || !std::ranges::is_sorted(starts))
    refuse("ngram_counts must rise from 0 to at most the size of the pool, {}", pool.size());
  if (columns.empty() || std::ranges::min(columns) < 0) refuse("ngram_indexes must be numbers of 0 or more");
  const int64_t skips = call.integer("max_skip_count");
  if (skips < 0) refuse("max_skip_count must not be negative, but it is {}", skips);

  Builder& builder = call.builder();
  const Term all_columns = constant(builder, Tensor::of({std::ssize(columns)}, columns));
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  Term counts = filled(builder, DType::float32, {width, tokens.dim(0)}, 0);
  int64_t first = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const Dim count =
        divide_evenly(starts[length] - starts[length - 1], length, "size of a part of the pool");
    if (first + count.size() > std::ssize(columns))
      refuse("the pool has more n-grams than ngram_indexes has entries");
    if (length >= call.integer("min_gram_length") && length <= call.integer("max_gram_length") && count > 0 &&
        !tokens.type().empty()) {
      const Shape grams(pool.begin() + starts[length - 1], pool.begin() + starts[length]);
      counts = emit(Scatter{Combiner::sum}, {counts, slice_axis(all_columns, 0, first, count),
                                             occurrences(tokens, grams, length, skips)});
    }
    first += count.size();
  }

  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  Term y = swap_axes(mode == "IDF" ? min(counts, 1) : counts, 0, 1);
  if (const std::vector<double> weights = call.reals("weights"); mode != "TF" && !weights.empty()) {
    if (std::ssize(weights) < width.size())
      refuse("weights must have {} numbers, not {}", width.size(), weights.size());
    y = y * slice_axis(constant(builder, Tensor::of({std::ssize(weights)}, weights).cast(DType::float32)), 0,
                       0, width);
  }
  return given.rank() < 2 ? squeeze(y, {0}) : y;
}

}  // namespace

Operators text_operators() {
  // clang-format off
  return {
      {"TfIdfVectorizer", 9, index_types, {"X"},
       {required("mode"), required("min_gram_length"), required("max_gram_length"), required("max_skip_count"),
        required("ngram_counts"), required("ngram_indexes"), "pool_int64s", "pool_strings", "weights"}, tf_idf},
  };
  // clang-format on
}

}  // namespace graphrun::ops
