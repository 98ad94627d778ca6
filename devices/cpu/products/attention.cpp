// The attention kernel runs a MatMul, its steps, a Softmax, perhaps more steps, and a second MatMul. A thread
// packs one head's keys and values, and takes the queries through every part, a band of rows at a time.
#include <algorithm>

#include "devices/cpu/products/gemm.h"
#include "devices/cpu/products/kernel_parts.h"
#include "devices/cpu/products/shares.h"

namespace graphrun::cpu {
namespace {

/// Views an operand as a batch of matrices.
struct Matrices {
  Walk starts;
  int64_t row_stride;
  int64_t stride;

  /// An operand of rank 2 is shared by the whole batch.
  explicit Matrices(const Operand& operand)
      : starts(std::span(operand.shape).first(operand.shape.size() - 2), operand.strides),
        row_stride(operand.strides.end()[-2]),
        stride(operand.strides.back()) {}

  Plane<float> at(std::byte* buffer, int64_t matrix) const {
    return {as<float>(buffer) + starts.offset_of(matrix), row_stride, stride};
  }
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& attention, const std::vector<PartOperands>& parts,
                  const KernelRequest& request)
      : queries_(parts[0].inputs[0]),
        keys_(parts[0].inputs[1]),
        values_(parts.back().inputs[1]),
        results_(request.outputs[0]),
        value_buffer_(parts.back().first_buffer + 1),
        result_buffer_(request.inputs.size()),
        rows_(parts[0].result.shape.end()[-2]),
        length_(parts[0].result.shape.back()),
        heads_(parts[0].result.count() / (rows_ * length_)),
        bands_(ceil_div(rows_, most_band_rows)),
        scorer_(length_, std::array{Stretch{0, parts[0].inputs[0].shape.back()}}, queries_.stride),
        mixer_(parts.back().result.shape.back(), length_),
        score_steps_(parts[0], ceil_div(rows_, bands_)),
        result_steps_(parts.back(), ceil_div(rows_, bands_)),
        values_stay_(rows_ < most_band_rows / 2 && values_.stride == 1 && values_.row_stride > 0 &&
                     mixer_.columns() % mixer_.lanes() == 0),
        threads_(request.threads) {
    if (attention.weights) weight_steps_.emplace(parts[1], ceil_div(rows_, bands_));
    lane_.add_bytes(sizeof(int64_t));
    keys_at_ = lane_.add_floats(scorer_.packed_count());
    values_at_ = lane_.add_floats(values_stay_ ? 0 : mixer_.packed_count());
    scores_at_ = lane_.add_floats(ceil_div(rows_, bands_) * length_);
    weights_at_ = weight_steps_ ? lane_.add_floats(ceil_div(rows_, bands_) * length_) : scores_at_;
    steps_at_ = lane_.add_bytes(std::max({score_steps_.scratch_bytes(), result_steps_.scratch_bytes(),
                                          weight_steps_ ? weight_steps_->scratch_bytes() : 0}));
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    // A thread's scratch memory starts with the number of the head that is packed in it.
    for (int lane = 0; lane < threads_; ++lane) *as<int64_t>(workspace.scratch + lane * lane_.bytes()) = -1;
    share_out(workspace.parallel, threads_, heads_ * bands_, bands_,
              [&](int64_t begin, int64_t end, int lane) {
                std::byte* scratch = workspace.scratch + lane * lane_.bytes();
                const int64_t head = begin / bands_;
                if (std::exchange(*as<int64_t>(scratch), head) != head) pack(buffers, head, scratch);
                for (int64_t item = begin; item < end && !workspace.cancellation.requested(); ++item) {
                  const int64_t first = rows_ * (item % bands_) / bands_;
                  attend(buffers, head, first, rows_ * (item % bands_ + 1) / bands_ - first, scratch);
                }
              });
  }

  std::string name() const override { return "attention"; }
  int64_t scratch_bytes() const override { return threads_ * lane_.bytes(); }

 private:
  static constexpr int64_t most_band_rows = 48;

  void pack(std::byte* const* buffers, int64_t head, std::byte* scratch) const {
    const auto pack_one = [&](const Gemm& gemm, Plane<float> plane, int64_t offset) {
      const Stretch terms{0, gemm.depth()};
      gemm.pack({plane.as<const float>(), {&terms, 1}}, as<float>(scratch + offset));
    };
    pack_one(scorer_, keys_.at(buffers[1], head), keys_at_);
    if (!values_stay_) pack_one(mixer_, values_.at(buffers[value_buffer_], head), values_at_);
  }

  void attend(std::byte* const* buffers, int64_t head, int64_t first, int64_t rows,
              std::byte* scratch) const {
    const int64_t row = head * rows_ + first;
    auto* scores = as<float>(scratch + scores_at_);
    auto* weights = as<float>(scratch + weights_at_);
    score_steps_.run(
        buffers, row, rows, {scores, length_, 1}, scratch + steps_at_, [&](const Target& target) {
          scorer_.multiply({queries_.at(buffers[0], head).at(first, 0).as<const float>(), nullptr, rows},
                           as<float>(scratch + keys_at_), target);
        });
    softmax_({}, scratch + scores_at_, scratch + scores_at_, rows, length_);
    if (weight_steps_) weight_steps_->run(buffers, row, rows, scores, weights, scratch + steps_at_);
    const Plane<float> out = results_.at(buffers[result_buffer_], head).at(first, 0);
    result_steps_.run(buffers, row, rows, out, scratch + steps_at_, [&](const Target& target) {
      const LeftRows left{{weights, length_, 1}, nullptr, rows};
      if (!values_stay_) return mixer_.multiply(left, as<float>(scratch + values_at_), target);
      for (int64_t strip = 0; strip < mixer_.strip_count(); ++strip)
        mixer_.multiply_in_place(left, values_.at(buffers[value_buffer_], head).as<const float>(), strip,
                                 target);
    });
  }

  Matrices queries_;
  Matrices keys_;
  Matrices values_;
  Matrices results_;
  size_t value_buffer_;
  size_t result_buffer_;
  int64_t rows_;
  int64_t length_;  ///< The length of a row of scores.
  int64_t heads_;
  int64_t bands_;
  Gemm scorer_;
  Gemm mixer_;
  PartSteps score_steps_;
  std::optional<PartSteps> weight_steps_;
  PartSteps result_steps_;
  SoftmaxLoop softmax_ = softmax_loop(DType::float32);
  bool values_stay_;  ///< The values stay unpacked, as too few rows read them for packing to pay.
  int threads_;
  ScratchLayout lane_;
  int64_t keys_at_;
  int64_t values_at_;
  int64_t scores_at_;
  int64_t weights_at_;
  int64_t steps_at_;
};

}  // namespace

KernelPointer compile_primitive(const Attention& attention, const KernelRequest& request) {
  return std::make_unique<AttentionKernel>(attention, operands_of_parts(request), request);
}

}  // namespace graphrun::cpu
