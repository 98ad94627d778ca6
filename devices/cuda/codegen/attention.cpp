// Generates attention over 16-bit floats as one kernel, whose scores never leave the registers.
//
// Each warp takes 16 queries, and a share of each block of keys. It keeps the largest score so far and the
// sum of the exponentials, and rescales its sums whenever the largest score grows. Steps between the Softmax
// and the second MatMul need the final weights, so then a first pass over the keys finds those two numbers.
// A block skips the keys, at either end, that masks hide from all of its queries.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/checked.h"
#include "core/ir/clusters.h"
#include "devices/cuda/codegen/kernels.h"
#include "devices/cuda/codegen/key_limits.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"
#include "devices/cuda/codegen/tiles.h"

namespace graphrun::cuda {
namespace {

// A thread holds two of the warp's rows. Its element n of a square is in the one that is numbered n / 2 % 2.
constexpr std::string_view attention_kernel = R"(
    auto* const queries = reinterpret_cast<$Queries*>(shared_memory());
    auto* const keys = reinterpret_cast<$Keys*>(queries + 1);
    auto* const values = reinterpret_cast<$Values*>(keys + $stages);
    auto* const partial_sums = reinterpret_cast<Sums<$rows, $columns>*>(shared_memory());
    auto* const notes = reinterpret_cast<Pack<float, 2>*>(shared_memory() + $notes_offset);
    const int thread = threadIdx.x, warp = thread / 32;
    const int warp_row = warp % $warps_down * 16, warp_layer = warp / $warps_down;
    const Index batch = blockIdx.x / $down, first_row = blockIdx.x % $down * $rows, first_column = 0;
    $fetchers
    $prefetch
    await_inputs();
    fetch_queries(queries[0], first_row, 0);
    $early
    Index first_step = 0, end_step = $steps;
    $find_steps
    $formulas
    float largest[2] = {-$infinity, -$infinity}, total[2] = {}, shares[2] = {1, 1};
    float sums[1][$columns / 16][8] = {};
    $passes
    #pragma unroll
    for (int n = 0; n < $columns / 2; ++n) sums[0][n / 8][n % 8] *= shares[n / 2 % 2];
    __syncthreads();
    store_sums(partial_sums[warp_layer], warp_row, 0, sums);
    __syncthreads();
    $late)";

// A block whose queries see no key still takes one step, which gives them the NaN that all the steps would.
// The warps pool what they find in `notes`, which is not yet in use.
constexpr std::string_view find_visible_steps = R"(
    $declare_limits
    #pragma unroll 4
    for (int y = 0; y < $most_rows; ++y) {
      const Index line = batch * $queries + least<Index>(first_row + y, $queries - 1);
      $widen_limits
    }
    first_step = $steps - 1;
    end_step = 0;
    #pragma unroll 4
    for (Index key = thread; key < $keys; key += $threads) {
      if (!($is_visible)) continue;
      first_step = least<Index>(first_step, key / $block_keys);
      end_step = key / $block_keys + 1;
    }
    first_step = team_total<$threads, 32, 1, least<Index>>(first_step);
    end_step = -team_total<$threads, 32, 1, least<Index>>(-end_step);
    auto* const found = reinterpret_cast<Index*>(notes);
    if (thread % 32 == 0) {
      found[2 * warp] = first_step;
      found[2 * warp + 1] = end_step;
    }
    __syncthreads();
    #pragma unroll
    for (int k = 0; k < $threads / 32; ++k) {
      first_step = least<Index>(first_step, found[2 * k]);
      end_step = -least<Index>(-end_step, -found[2 * k + 1]);
    }
    if (end_step == 0) end_step = first_step + 1;)";

constexpr std::string_view pass_over_keys = R"(
    fetch_keys(keys[0], first_step * $block_keys, 0);
    if ($mixes) fetch_values(values[0], 0, first_step * $block_keys);
    commit_fetches();
    #pragma unroll 1
    for (Index step = first_step; step < end_step; ++step) {
      const int stage = (step - first_step) % $stages;
      const Index first_key = step * $block_keys + warp_layer * $warp_keys;
      $prepare_scores
      await_fetches<0>();
      __syncthreads();
      if (step + 1 < end_step) {
        fetch_keys(keys[1 - stage], (step + 1) * $block_keys, 0);
        if ($mixes) fetch_values(values[1 - stage], 0, (step + 1) * $block_keys);
        commit_fetches();
      }
      float scores[1][$warp_keys / 16][8] = {};
      #pragma unroll
      for (int k = 0; k < $depth; k += 16) {
        multiply_slice<$brain>(scores, queries[0], warp_row, keys[stage], warp_layer * $warp_keys, k);
      }
      $finish_scores
      $weigh
      if ($mixes) {
        #pragma unroll
        for (int k = 0; k < $warp_keys / 16; ++k) {
          multiply_square<$brain>(sums[0], scores[0][k], values[stage], warp_layer * $warp_keys + k * 16);
        }
      }
    })";

constexpr std::string_view weigh_so_far = R"(
    #pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = largest[half];
      #pragma unroll
      for (int n = 0; n < $warp_keys / 4; ++n) most = fmaxf(most, scores[0][n / 2 / 2][n / 2 % 2 * 4 + half * 2 + n % 2]);
      most = fmaxf(most, shuffled(most, 1));
      most = fmaxf(most, shuffled(most, 2));
      const float base = most == -$infinity ? 0 : most, shrink = quick_exp(largest[half] - base);
      largest[half] = most;
      total[half] *= shrink;
      #pragma unroll
      for (int n = 0; n < $warp_keys / 4; ++n) {
        float& score = scores[0][n / 2 / 2][n / 2 % 2 * 4 + half * 2 + n % 2];
        total[half] += score = quick_exp(score - base);
      }
      if ($stages > 1 && $mixes) {
        #pragma unroll
        for (int n = 0; n < $columns / 4; ++n) sums[0][n / 4][n / 2 % 2 * 4 + half * 2 + n % 2] *= shrink;
      }
    })";

// Afterwards `largest` and `total` are the whole row's, and `shares` is what this warp's sums count for.
constexpr std::string_view merge_rows = R"(
    #pragma unroll
    for (int half = 0; half < 2; ++half) {
      total[half] += shuffled(total[half], 1);
      total[half] += shuffled(total[half], 2);
      const int y = warp_row + thread % 32 / 4 + half * 8;
      if (thread % 4 == 0) notes[y * $warps_deep + warp_layer] = {{largest[half], total[half]}};
    }
    __syncthreads();
    #pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto* const row_notes = notes + (warp_row + thread % 32 / 4 + half * 8) * $warps_deep;
      const float own = largest[half];
      total[half] = 0;
      #pragma unroll
      for (int k = 0; k < $warps_deep; ++k) largest[half] = fmaxf(largest[half], row_notes[k].at[0]);
      #pragma unroll
      for (int k = 0; k < $warps_deep; ++k) total[half] += row_notes[k].at[1] * quick_exp(row_notes[k].at[0] - largest[half]);
      if ($mixes) shares[half] = quick_exp(own - largest[half]) / total[half];
    })";

/// This applies a cluster's steps to the elements from `n` on of the thread's scores.
constexpr std::string_view prepare_steps = R"(
    const auto prepare_$name = [&](Index first_key, int n) {
      const Index row = least<Index>(first_row + warp_row + thread % 32 / 4 + n / 2 % 2 * 8, $queries - 1);
      const Index key = first_key + n / 4 * 8 + thread % 4 * 2 + n % 2;
      const bool is_key = $is_key;
      const Index line = batch * $queries + row, column = is_key ? key : 0;
      $coordinates
      $loads
      return [=](float* heads) {
        $steps
      };
    };
    )";

/// Returns whether a part does no more than round its input, which the kernel does to the weights anyway.
bool only_rounds(const Fused& fused) {
  return fused.steps.size() == 2 && fused.steps[1].function == Function::cast;
}

class AttentionWriter {
 public:
  AttentionWriter(const Attention& kernel, Module& module)
      : kernel_(kernel),
        module_(module),
        parts_(parts_of(module.primitive())),
        dtype_(module.inputs()[0].dtype),
        queries_(factor(0, 1)),
        keys_(factor(1, 2)),
        values_(factor(parts_.back().offset + 1, 2)),
        batches_(module.outputs()[0].count() / queries_.lines / values_.lines),
        depth_(static_cast<int>(round_up(queries_.depth, square_side))),
        columns_(static_cast<int>(round_up(values_.lines, square_side))),
        width_(keys_.lines % 2 == 0 && !module.fleeting() ? 2 : 1) {
    divide_work();
  }

  std::string write() {
    const int rows = warps_down_ * square_side;
    const int block_keys = warps_deep_ * warp_keys_;
    const int64_t down = ceil_div(queries_.lines, rows);
    const int64_t steps = ceil_div(keys_.lines, block_keys);
    const int64_t stages = module_.fleeting() ? 2 : std::min<int64_t>(steps, 2);
    const Tile queries{queries_, dtype_, rows, depth_};
    const Tile keys{keys_, dtype_, block_keys, depth_};
    const Tile values{values_, dtype_, columns_, block_keys};
    const int64_t notes_offset = std::max(queries.bytes() + stages * (keys.bytes() + values.bytes()),
                                          warps_deep_ * sums_bytes(rows, columns_));
    const Grid grid{.blocks = batches_ * down,
                    .threads = warps_down_ * warps_deep_ * warp_threads,
                    .shared_bytes = notes_offset + int64_t{8} * rows * warps_deep_};
    Formula mix(module_, *kernel_.mix.cluster, inputs_of(parts_.back()), module_.outputs());
    const Ending ending = write_ending(mix, module_.outputs()[0],
                                       {.rows = rows,
                                        .columns = columns_,
                                        .threads = grid.threads,
                                        .parts = warps_deep_,
                                        .source = "partial_sums[part]",
                                        .result_rows = queries_.lines,
                                        .result_columns = values_.lines,
                                        .result_line = plus(times("batch", queries_.lines), "row")});
    std::string prefetch;
    for (const Buffer& input : module_.inputs()) prefetch += prefetch_of(input, grid);
    const bool two_passes = kernel_.weights && !only_rounds(*kernel_.weights->cluster);
    // A cache that grows has no keys to spare, so looking for them would only delay its kernel.
    const std::string find_steps = steps > 1 && !module_.fleeting() ? search_for_keys(rows) : "";
    const Bindings names = {
        {"find_steps", find_steps},
        {"threads", grid.threads},
        {"Queries", queries.type()},
        {"Keys", keys.type()},
        {"Values", values.type()},
        {"rows", rows},
        {"columns", columns_},
        {"depth", depth_},
        {"down", sized(down)},
        {"steps", sized(steps)},
        {"stages", stages},
        {"warps_down", warps_down_},
        {"warps_deep", warps_deep_},
        {"warp_keys", warp_keys_},
        {"block_keys", block_keys},
        {"notes_offset", notes_offset},
        {"brain", dtype_ == DType::bfloat16 ? "true" : "false"},
        {"infinity", real_literal(INFINITY, DType::float32)},
        {"is_key",
         keys_.lines % block_keys == 0 && !module_.fleeting() ? "true" : "key < " + sized(keys_.lines)},
        {"fetchers", queries.fetcher("fetch_queries", grid.threads, down * rows, depth_) +
                         keys.fetcher("fetch_keys", grid.threads, steps * block_keys, depth_) +
                         values.fetcher("fetch_values", grid.threads, columns_, steps * block_keys)},
        {"prefetch", prefetch},
        {"early", ending.early},
        {"late", ending.late},
        {"formulas", formula_of("scores", parts_[0], "-$infinity") +
                         (two_passes ? formula_of("weights", parts_[1], "0.0f") : "")},
        {"prepare_scores", for_each_pack("const auto scores$n = prepare_scores(first_key, $n);\n")},
        {"finish_scores", for_each_pack("scores$n(&scores[0][$n / 8][$n % 8]);\n")},
        {"passes", "$passes"}};
    const auto pass = [&](std::string_view text, bool mixes, std::string_view weigh) {
      Bindings own = {{"mixes", mixes ? "true" : "false"}, {"weigh", weigh}};
      own.insert(own.end(), names.begin(), names.end());
      return expand(text, own);
    };
    Bindings all = names;
    all.back().text = pass(std::string(pass_over_keys).append(merge_rows), !two_passes, weigh_so_far);
    if (two_passes) {
      all.back().text += pass(pass_over_keys, true, for_each_pack(R"(
          for (int n = $n; n < $n + $width; ++n) {
            float& score = scores[0][n / 8][n % 8];
            score = quick_exp(score - largest[n / 2 % 2]) / total[n / 2 % 2];
          }
          prepare_weights(first_key, $n)(&scores[0][$n / 8][$n % 8]);
          )"));
    }
    module_.add_kernel("attention", grid, expand(attention_kernel, all));
    return fill("attention on tensor cores, $rows queries by $block_keys keys", names) +
           (two_passes ? ", in two passes" : "") + (find_steps.empty() ? "" : ", skipping hidden keys");
  }

 private:
  /// `from_end` counts the axis that k runs along from the last, which is 1.
  Factor factor(size_t input, size_t from_end) const {
    const Buffer& buffer = module_.inputs()[input];
    return matrix_factor(buffer, buffer.shape.size() - from_end);
  }

  std::span<const Buffer> inputs_of(const PlacedPart& part) const {
    return std::span(module_.inputs()).first(part.end).subspan(part.offset);
  }

  /// With few queries, the warps of a block share the keys instead, so that more warps have work.
  void divide_work() {
    constexpr int64_t enough_blocks = 256;
    const int most_keys = std::max(depth_, columns_) > 64 ? 64 : 128;
    const int64_t length = module_.fleeting() ? most_keys : keys_.lines;
    const auto keys = static_cast<int>(
        std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, square_side, most_keys))));
    warps_down_ = 4;
    while (warps_down_ > 1 &&
           (warps_down_ * square_side >= 2 * queries_.lines ||
            batches_ * ceil_div(queries_.lines, warps_down_ * square_side) < enough_blocks)) {
      warps_down_ /= 2;
    }
    warps_deep_ = warps_down_ == 4 ? 1 : std::min(8 / warps_down_, keys / square_side);
    warp_keys_ = std::min(keys / warps_deep_, 64);
  }

  /// Returns the statements that narrow `first_step` and `end_step`, or nothing if no mask allows that.
  std::string search_for_keys(int rows) const {
    const std::vector<Operand> inputs(module_.inputs().begin(), module_.inputs().end());
    const std::vector<KeyLimit> limits = key_limits(kernel_, inputs);
    if (limits.empty() || !keeps_zero_weights(module_.primitive(), inputs)) return "";
    std::string declare;
    std::string widen;
    std::string is_visible = "true";
    for (int64_t k = 0; k < std::ssize(limits); ++k) {
      const Buffer& by_key = module_.inputs()[limits[k].positions];
      const Buffer& by_query = module_.inputs()[limits[k].limits];
      const Walk lines(std::span(by_query.shape).first(by_query.shape.size() - 1), by_query.strides);
      const Bindings names = {{"k", k},
                              {"position", by_key.pointer + "[" + times("key", by_key.strides.back()) + "]"},
                              {"limit", by_query.pointer + "[" + lines.offset("line") + "]"},
                              {"within", limits[k].shows_below ? "<" : ">"},
                              {"or_at", limits[k].shows_equal ? "=" : ""}};
      declare += fill("i64 limit$k = 0;\n", names);
      widen += fill("if (const i64 own = $limit; y == 0 || limit$k $within own) limit$k = own;\n", names);
      is_visible += fill(" && $position $within$or_at limit$k", names);
    }
    return fill(find_visible_steps, {{"declare_limits", declare},
                                     {"widen_limits", widen},
                                     {"is_visible", is_visible},
                                     {"most_rows", std::min<int64_t>(rows, queries_.lines)},
                                     {"queries", queries_.lines},
                                     {"keys", keys_.lines},
                                     {"steps", "$steps"},
                                     {"threads", "$threads"},
                                     {"block_keys", "$block_keys"}});
  }

  std::string for_each_pack(std::string_view pattern) const {
    std::string text;
    for (int n = 0; n < warp_keys_ / 2; n += width_) text += fill(pattern, {{"n", n}, {"width", width_}});
    return text;
  }

  /// `otherwise` is the value beyond the last key.
  std::string formula_of(std::string_view name, const PlacedPart& part, std::string_view otherwise) {
    const Fused& fused = *part.cluster;
    const std::string head = width_ > 1 ? "heads[lane]" : "heads[0]";
    std::vector<Buffer> inputs(inputs_of(part).begin(), inputs_of(part).end());
    const bool takes_softmax = std::holds_alternative<std::monostate>(fused.head);
    if (takes_softmax) {
      inputs[0].shape = sizes(fused.space);
      inputs[0].strides = row_major_strides(inputs[0].shape);
    }
    Formula formula(module_, fused, inputs, {});
    formula.set_head(head);
    for (int index = 0; takes_softmax && index < std::ssize(fused.steps); ++index) {
      const Step& step = fused.steps[index];
      if (step.kind == Step::Kind::load && step.args[0] == 0)
        formula.redirect(index, converted(head, DType::float32, step.dtype));
    }
    const int result = fused.results[0].step;
    const std::string value = converted(numbered("s", result), fused.steps[result].dtype, DType::float32);
    const Formula::Halves halves =
        formula.halves(width_, head + " = is_key ? " + value + " : " + std::string(otherwise) + ";");
    return fill(prepare_steps, {{"name", name},
                                {"queries", sized(queries_.lines)},
                                {"is_key", "$is_key"},
                                {"coordinates", formula.nest().coordinates("line", "column", keys_.lines)},
                                {"loads", halves.loads},
                                {"steps", halves.steps}});
  }

  const Attention& kernel_;
  Module& module_;
  std::vector<PlacedPart> parts_;
  DType dtype_;
  Factor queries_;
  Factor keys_;
  Factor values_;
  int64_t batches_;
  int depth_;
  int columns_;
  int width_;  ///< A thread's scores lie in pairs, which the steps take together if no row ends inside one.
  int warps_down_ = 1;
  int warps_deep_ = 1;
  int warp_keys_ = square_side;
};

}  // namespace

std::string write(const Attention& attention, Module& module) {
  return AttentionWriter(attention, module).write();
}

}  // namespace graphrun::cuda
