// This is the Attention kernel for decoding, where a few queries meet a long cache. It reads each key and
// value once, where it lies. The keys are divided into chunks, so that any number of threads can share one
// head. Each chunk gets a Softmax of its own, and the chunks' results are then averaged by their weights.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "devices/cpu/attention/attention.h"
#include "devices/cpu/attention/score_steps.h"
#include "devices/cpu/products/shares.h"
#include "devices/cpu/simd/attention_loops.h"

namespace graphrun::cpu {
namespace {

constexpr int64_t largest_group = 8;

int64_t group_for(int64_t heads) {
  int64_t group = std::min(heads, largest_group);
  while (heads % group != 0) --group;
  return group;
}

class FewQueries final : public Kernel {
 public:
  FewQueries(AttentionLayout layout, const PartOperands& scores, int threads)
      : x_(std::move(layout)),
        score_steps_(scores),
        group_(group_for(x_.interleaved_heads)),
        groups_(x_.heads / group_),
        threads_(x_.heads * x_.length * (x_.depth + x_.width) > Work::worth_a_thread / 2 ? threads : 1),
        // A part is a whole number of cache lines, so that no two threads write to one.
        part_floats_(round_up(x_.rows * (x_.width + 2), buffer_alignment / sizeof(float))) {
    const int64_t chunks = chunks_for(x_.length);
    lane_.add_floats(std::max(group_ * x_.rows * longest_chunk, chunks));
    mixed_at_ = lane_.add_floats(x_.rows * x_.width);
    steps_at_ = lane_.add_bytes(std::max(score_steps_.scratch_bytes(), x_.step_bytes()));
    part_bytes_ = checked_mul(x_.heads * chunks, part_floats_ * int64_t{sizeof(float)});
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    const KeySpan all{0, x_.length};
    Pass pass =
        pass_over(score_steps_.visible(buffers, 0, x_.heads * x_.rows, all), true, buffers, workspace);
    if (workspace.cancellation.requested()) return;
    if (has_blind_row(pass)) pass = pass_over(all, false, buffers, workspace);
    const int64_t grain = ceil_div(Work::worth_a_thread, pass.chunks * part_floats_);
    parallel_ranges(workspace.parallel, threads_, x_.heads, grain, [&](int64_t head, int64_t end, int lane) {
      for (; head < end && !workspace.cancellation.requested(); ++head)
        merge(pass, head, own_scratch(workspace, lane));
    });
  }

  std::string name() const override { return "attention, few queries"; }
  int64_t scratch_bytes() const override { return part_bytes_ + threads_ * lane_.bytes(); }

 private:
  static constexpr int64_t block = 8;  ///< The heads of a group take turns after this many keys.
  static constexpr int64_t longest_chunk = 128;
  static constexpr int64_t enough_items = 12;

  using Planes = std::array<Plane<const float>, largest_group>;

  /// An item of work is one chunk of one group. It gives a part for each of the group's heads.
  struct Pass {
    std::byte* const* buffers;
    float* parts;  ///< Each part has its rows of results, and then a largest score and a total for each row.
    KeySpan keys;
    bool skips;
    int64_t chunk;
    int64_t chunks;
  };

  int64_t chunks_for(int64_t keys) const {
    return std::max({std::min(ceil_div(enough_items, groups_), keys / (group_ > 1 ? 2 * block : 4 * block)),
                     ceil_div(keys, longest_chunk), int64_t{1}});
  }

  std::byte* own_scratch(const Workspace& workspace, int lane) const {
    return workspace.scratch + part_bytes_ + lane * lane_.bytes();
  }

  float* results_of(const Pass& pass, int64_t chunk, int64_t head) const {
    return pass.parts + (chunk * x_.heads + head) * part_floats_;
  }

  float* tallies_of(const Pass& pass, int64_t chunk, int64_t head) const {
    return results_of(pass, chunk, head) + x_.rows * x_.width;
  }

  Pass pass_over(KeySpan keys, bool skips, std::byte* const* buffers, const Workspace& workspace) const {
    const int64_t chunk =
        round_up(ceil_div(std::max<int64_t>(keys.size(), 1), chunks_for(keys.size())), block);
    const Pass pass{buffers, as<float>(workspace.scratch), keys, skips, chunk, ceil_div(keys.size(), chunk)};
    const int64_t items = pass.chunks * groups_;
    if (items == 0) return pass;
    share_out(workspace.parallel, threads_, items, items, [&](int64_t item, int64_t end, int lane) {
      for (; item < end && !workspace.cancellation.requested(); ++item)
        run_item(pass, item, own_scratch(workspace, lane));
    });
    return pass;
  }

  /// Calls visit(head of the group, first key, its rows) for each block of keys or values, in the order in
  /// which they lie in memory. The last blocks prefetch `next`, which holds each head's rows to follow.
  template <typename Visit>
  void for_each_block(const Planes& planes, const Planes& next, int64_t count, int64_t features,
                      const Visit& visit) const {
    const int64_t distance = group_ > 1 ? block : 2 * block;
    for (int64_t first = 0; first < count; first += block) {
      const int64_t beyond = first + distance - round_up(count, block);
      for (int64_t k = 0; k < group_; ++k) {
        visit(k, first,
              CachedRows{planes[k].at(first, 0), std::min(block, count - first), features,
                         beyond < 0 ? planes[k].at(first + distance, 0) : next[k].at(beyond, 0)});
      }
    }
  }

  void run_item(const Pass& pass, int64_t item, std::byte* scratch) const {
    const int64_t chunk = item / groups_;
    const int64_t head = item % groups_ * group_;
    const int64_t first = pass.keys.begin + chunk * pass.chunk;
    KeySpan span{first, std::min(first + pass.chunk, pass.keys.end)};
    if (pass.skips) span = score_steps_.visible(pass.buffers, head * x_.rows, group_ * x_.rows, span);
    std::fill_n(results_of(pass, chunk, head), group_ * part_floats_, 0.0F);
    const int64_t count = span.size();
    for (int64_t k = 0; k < group_ * x_.rows && count == 0; ++k)
      tallies_of(pass, chunk, head + k / x_.rows)[2 * (k % x_.rows)] =
          -std::numeric_limits<float>::infinity();
    if (count == 0) return;

    Planes queries;
    Planes keys;
    Planes values;
    Planes next;
    const int64_t next_key = std::min(pass.keys.begin + (item + 1) / groups_ * pass.chunk, x_.length - 1);
    for (int64_t k = 0; k < group_; ++k) {
      queries[k] = x_.queries.of(pass.buffers, head + k);
      keys[k] = x_.keys.of(pass.buffers, head + k).transposed().at(span.begin, 0);
      values[k] = x_.values.of(pass.buffers, head + k).at(span.begin, 0);
      next[k] = x_.keys.of(pass.buffers, (item + 1) % groups_ * group_ + k).transposed().at(next_key, 0);
    }
    const Plane<float> scores{as<float>(scratch), count, 1};
    for_each_block(keys, values, count, x_.depth, [&](int64_t k, int64_t key, const CachedRows& rows) {
      loops_.score(queries[k], x_.rows, rows, scores.at(k * x_.rows, key));
    });
    score_steps_.run(pass.buffers, head * x_.rows, group_ * x_.rows, span, scores.data, scratch + steps_at_);
    for (int64_t k = 0; k < group_; ++k)
      loops_.weigh(scores.at(k * x_.rows, 0).data, x_.rows, count, tallies_of(pass, chunk, head + k));
    for_each_block(values, next, count, x_.width, [&](int64_t k, int64_t key, const CachedRows& rows) {
      loops_.mix(scores.at(k * x_.rows, key).as<const float>(), x_.rows, rows,
                 results_of(pass, chunk, head + k));
    });
  }

  float largest_score(const Pass& pass, int64_t head, int64_t row) const {
    float largest = -std::numeric_limits<float>::infinity();
    for (int64_t chunk = 0; chunk < pass.chunks; ++chunk)
      largest = std::max(largest, tallies_of(pass, chunk, head)[2 * row]);
    return largest;
  }

  bool has_blind_row(const Pass& pass) const {
    for (int64_t head = 0; head < x_.heads; ++head) {
      for (int64_t row = 0; row < x_.rows; ++row) {
        if (largest_score(pass, head, row) <= ScoreSteps::faint) return true;
      }
    }
    return false;
  }

  void merge(const Pass& pass, int64_t head, std::byte* scratch) const {
    auto* shares = as<float>(scratch);
    const Plane<float> out = x_.results ? x_.results->of<float>(pass.buffers, head)
                                        : Plane<float>{as<float>(scratch + mixed_at_), x_.width, 1};
    for (int64_t row = 0; row < x_.rows; ++row) {
      const float largest = largest_score(pass, head, row);
      double total = 0;
      for (int64_t chunk = 0; chunk < pass.chunks; ++chunk) {
        const float* tally = tallies_of(pass, chunk, head) + 2 * row;
        shares[chunk] = std::exp(tally[0] - largest) * tally[1];
        total += shares[chunk];
      }
      std::fill_n(out.at(row, 0).data, x_.width, 0.0F);
      if (x_.clears_nan && std::isnan(total)) continue;
      for (int64_t chunk = 0; chunk < pass.chunks; ++chunk) shares[chunk] /= static_cast<float>(total);
      const Plane<const float> parts{results_of(pass, 0, head) + row * x_.width, x_.heads * part_floats_, 1};
      loops_.mix({shares, 0, 1}, 1, {parts, pass.chunks, x_.width, parts}, out.at(row, 0).data);
    }
    if (x_.result_steps) {
      x_.result_steps->run(pass.buffers, head * x_.rows * x_.width, x_.rows * x_.width, out.data,
                           pass.buffers[x_.result_buffer], scratch + steps_at_);
    }
  }

  AttentionLoops loops_ = attention_loops();
  AttentionLayout x_;
  ScoreSteps score_steps_;
  int64_t group_;  ///< This many heads are read together, because they lie together.
  int64_t groups_;
  int threads_;
  int64_t part_floats_;
  int64_t part_bytes_;  ///< The scratch memory starts with this many bytes for all the parts.
  ScratchLayout lane_;
  int64_t mixed_at_;
  int64_t steps_at_;
};

}  // namespace

bool suits_few_queries(const AttentionLayout& layout) {
  // Each score is summed across its lanes, which costs short heads more than packing the keys would.
  const int64_t most_rows = std::clamp<int64_t>(layout.depth / 4, 4, 16);
  return layout.rows <= most_rows && !layout.weight_steps && layout.queries.stride == 1 &&
         layout.keys.row_stride == 1 && layout.values.stride == 1 &&
         layout.depth % AttentionLoops::unit == 0 && layout.width % AttentionLoops::unit == 0;
}

KernelPointer compile_few_queries(AttentionLayout layout, const PartOperands& scores, int threads) {
  return std::make_unique<FewQueries>(std::move(layout), scores, threads);
}

}  // namespace graphrun::cpu
