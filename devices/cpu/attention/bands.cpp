// This is the Attention kernel for many queries. A thread packs one head's keys and values, and takes the
// queries through every part, a band of rows at a time. A band leaves out the keys that all its rows hide.
#include <algorithm>
#include <array>
#include <cmath>

#include "devices/cpu/attention/attention.h"
#include "devices/cpu/attention/score_steps.h"
#include "devices/cpu/products/shares.h"
#include "devices/cpu/simd/product_loops.h"

namespace graphrun::cpu {
namespace {

class BandAttention final : public Kernel {
 public:
  BandAttention(AttentionLayout layout, const PartOperands& scores, int threads)
      : x_(std::move(layout)),
        score_steps_(scores),
        // No band crosses the place where a causal mask starts again, as it would need all the keys.
        section_(score_steps_.mask_rows() >= least_section && x_.rows % score_steps_.mask_rows() == 0
                     ? score_steps_.mask_rows()
                     : x_.rows),
        section_bands_(ceil_div(section_, score_steps_.mask_rows() > 1 ? most_masked_rows : most_rows)),
        bands_(x_.rows / section_ * section_bands_),
        key_panel_(std::min(loop_.panel_width, round_up(x_.length, loop_.lanes))),
        value_panel_(std::min(loop_.panel_width, round_up(x_.width, loop_.lanes))),
        values_stay_(x_.rows < most_rows / 2 && x_.values.stride == 1 && x_.values.row_stride > 0 &&
                     x_.width % loop_.lanes == 0),
        threads_(threads) {
    const int64_t height = ceil_div(section_, section_bands_);
    lane_.add_bytes(sizeof(PackedHead));
    keys_at_ = lane_.add_floats(round_up(x_.length, key_panel_) * x_.depth);
    values_at_ = lane_.add_floats(values_stay_ ? 0 : round_up(x_.width, value_panel_) * x_.length);
    scores_at_ = lane_.add_floats(height * x_.length);
    weights_at_ = x_.weight_steps ? lane_.add_floats(height * x_.length) : scores_at_;
    mixed_at_ = lane_.add_floats(x_.results ? 0 : height * x_.width);
    steps_at_ = lane_.add_bytes(std::max(score_steps_.scratch_bytes(), x_.step_bytes()));
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    for (int lane = 0; lane < threads_; ++lane)
      *as<PackedHead>(workspace.scratch + lane * lane_.bytes()) = {};
    share_out(workspace.parallel, threads_, x_.heads * bands_, bands_,
              [&](int64_t begin, int64_t end, int lane) {
                for (int64_t item = begin; item < end && !workspace.cancellation.requested(); ++item) {
                  const int64_t first = top_of(item % bands_);
                  attend({buffers, workspace.scratch + lane * lane_.bytes(), item / bands_, first,
                          top_of(item % bands_ + 1) - first});
                }
              });
  }

  std::string name() const override { return "attention"; }
  int64_t scratch_bytes() const override { return threads_ * lane_.bytes(); }

 private:
  static constexpr int64_t most_rows = 48;
  static constexpr int64_t most_masked_rows = 36;  ///< A lower band leaves out more of a triangle.
  static constexpr int64_t least_section = 24;

  /// A thread's scratch memory starts with this. It says how many keys and values of which head are packed.
  struct PackedHead {
    int64_t head = -1;
    int64_t keys = 0;
  };

  struct Band {
    std::byte* const* buffers;
    std::byte* scratch;
    int64_t head;
    int64_t first;
    int64_t rows;
  };

  int64_t top_of(int64_t band) const {
    return band / section_bands_ * section_ + band % section_bands_ * section_ / section_bands_;
  }

  int64_t row_of(const Band& band) const { return band.head * x_.rows + band.first; }

  void pack_panel(Plane<const float> from, int64_t rows, int64_t columns, float* panel, int64_t width) const {
    if (from.stride == 1 && round_up(columns, loop_.lanes) == width)
      return loop_.pack(from.data, from.row_stride, panel, rows, columns);
    if (columns != width) std::fill_n(panel, rows * width, 0.0F);
    copy_(from.as<const std::byte>(), Plane<float>{panel, width, 1}.as<std::byte>(), rows, columns);
  }

  /// Packs what is still missing of the keys and values before `end`.
  void pack(const Band& band, int64_t end) const {
    PackedHead& packed = *as<PackedHead>(band.scratch);
    if (packed.head != band.head) packed = {band.head, 0};
    if (packed.keys >= end) return;
    end = std::min(round_up(end, key_panel_), x_.length);
    const int64_t begin = std::exchange(packed.keys, end);
    const Plane<const float> keys = x_.keys.of(band.buffers, band.head);
    for (int64_t key = begin; key < end; key += key_panel_) {
      pack_panel(keys.at(0, key), x_.depth, std::min(key_panel_, end - key),
                 as<float>(band.scratch + keys_at_) + key * x_.depth, key_panel_);
    }
    const Plane<const float> values = x_.values.of(band.buffers, band.head);
    for (int64_t column = 0; column < x_.width && !values_stay_; column += value_panel_) {
      pack_panel(values.at(begin, column), end - begin, std::min(value_panel_, x_.width - column),
                 as<float>(band.scratch + values_at_) + column * x_.length + begin * value_panel_,
                 value_panel_);
    }
  }

  /// Multiplies the rows by one panel, a chunk of the terms at a time.
  void multiply(const LeftRows& left, int64_t depth, Plane<const float> panel, int64_t columns,
                const Target& out) const {
    const int64_t chunk =
        depth <= loop_.most_depth ? depth : ceil_div(depth, ceil_div(depth, loop_.most_depth));
    for (int64_t first = 0; first < depth; first += chunk) {
      const std::array terms = {Stretch{first * left.plane.stride, std::min(chunk, depth - first)}};
      loop_.run({.a = left,
                 .stretches = terms,
                 .depth = terms[0].length,
                 .b = panel.at(first, 0).data,
                 .b_stride = panel.row_stride,
                 .out = out,
                 .columns = columns,
                 .continues = first > 0,
                 .finishes = false});
    }
  }

  /// Writes the scores [rows, keys.size()]. The keys must begin with a panel.
  void score(const Band& band, KeySpan keys) const {
    pack(band, keys.end);
    auto* scores = as<float>(band.scratch + scores_at_);
    const LeftRows queries{x_.queries.of(band.buffers, band.head).at(band.first, 0), nullptr, band.rows};
    for (int64_t key = keys.begin; key < keys.end; key += key_panel_) {
      multiply(queries, x_.depth, {as<float>(band.scratch + keys_at_) + key * x_.depth, key_panel_, 1},
               std::min(key_panel_, keys.end - key), {scores + key - keys.begin, keys.size()});
    }
    score_steps_.run(band.buffers, row_of(band), band.rows, keys, scores, band.scratch + steps_at_);
  }

  /// Writes the scores of as few keys as give the same result as all would, and returns those keys.
  KeySpan score_visible(const Band& band) const {
    const KeySpan all{0, x_.length};
    // Steps on the weights might turn a hidden key's 0 into something else.
    KeySpan keys = x_.weight_steps ? all : score_steps_.visible(band.buffers, row_of(band), band.rows, all);
    if (keys.size() == 0) keys = all;
    keys.begin -= keys.begin % key_panel_;
    score(band, keys);
    for (int64_t row = 0; row < band.rows && keys != all; ++row) {
      const std::span scores(as<float>(band.scratch + scores_at_) + row * keys.size(), keys.size());
      if (std::ranges::any_of(scores, [](float score) { return score > ScoreSteps::faint; })) continue;
      keys = all;
      score(band, keys);
    }
    return keys;
  }

  void attend(const Band& band) const {
    const KeySpan keys = score_visible(band);
    const int64_t row = row_of(band);
    std::byte* scores = band.scratch + scores_at_;
    auto* weights = as<float>(band.scratch + weights_at_);
    softmax_({}, scores, scores, band.rows, keys.size());
    if (x_.weight_steps) {
      x_.weight_steps->run(band.buffers, row * x_.length, band.rows * x_.length, scores, weights,
                           band.scratch + steps_at_);
    }
    // If one weight of a row is NaN, all are.
    for (int64_t at = 0; x_.clears_nan && at < band.rows * keys.size(); at += keys.size()) {
      if (std::isnan(weights[at])) std::fill_n(weights + at, keys.size(), 0.0F);
    }

    const Plane<float> out = x_.results ? x_.results->of<float>(band.buffers, band.head).at(band.first, 0)
                                        : Plane<float>{as<float>(band.scratch + mixed_at_), x_.width, 1};
    const Plane<const float> values = x_.values.of(band.buffers, band.head);
    for (int64_t column = 0; column < x_.width; column += value_panel_) {
      const Plane<const float> packed{as<float>(band.scratch + values_at_) + column * x_.length, value_panel_,
                                      1};
      multiply({{weights, keys.size(), 1}, nullptr, band.rows}, keys.size(),
               values_stay_ ? values.at(keys.begin, column) : packed.at(keys.begin, 0),
               std::min(value_panel_, x_.width - column), {out.data + column, out.row_stride});
    }
    if (x_.result_steps) {
      x_.result_steps->run(band.buffers, row * x_.width, band.rows * x_.width, out.data,
                           band.buffers[x_.result_buffer], band.scratch + steps_at_);
    }
  }

  BlockLoop loop_ = block_loop();
  CopyLoop copy_ = copy_loop(DType::float32);
  SoftmaxLoop softmax_ = softmax_loop(DType::float32);
  AttentionLayout x_;
  ScoreSteps score_steps_;
  int64_t section_;  ///< A head's rows are divided into sections of this many, and those into bands.
  int64_t section_bands_;
  int64_t bands_;
  int64_t key_panel_;
  int64_t value_panel_;
  bool values_stay_;  ///< The values stay unpacked, as too few rows read them for packing to pay.
  int threads_;
  ScratchLayout lane_;
  int64_t keys_at_;
  int64_t values_at_;
  int64_t scores_at_;
  int64_t weights_at_;
  int64_t mixed_at_;
  int64_t steps_at_;
};

}  // namespace

KernelPointer compile_bands(AttentionLayout layout, const PartOperands& scores, int threads) {
  return std::make_unique<BandAttention>(std::move(layout), scores, threads);
}

}  // namespace graphrun::cpu
