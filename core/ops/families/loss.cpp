// Losses of scores [N, classes, ...] against a class for each of [N, ...].
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// `logs` are log-probabilities, with the classes along `axis`.
Term negative_log_likelihood(const Call& call, Term logs, int axis) {
  const int last = logs.rank() - 1;
  const Dims samples = join(logs.dims(0, axis), logs.dims(axis + 1, logs.rank()));
  const Dim classes = logs.dim(axis);
  require_shape(call.input(1), samples, "the targets");
  Term target = cast(call.input(1), DType::int64);
  std::optional<Term> ignored;
  if (call.has("ignore_index")) ignored = equal(target, call.integer("ignore_index"));
  const auto unless_ignored = [&](Term x) { return ignored ? where(*ignored, 0, x) : x; };
  target = checked_index(unless_ignored(target), classes);

  const Dims inner = logs.dims(axis + 1, logs.rank());
  const Term rows =
      align(reshape(iota(call.builder(), product(logs.dims(0, axis))), logs.dims(0, axis)), 0, last);
  Term position = rows * classes + target;
  if (!inner.empty())
    position = position * product(inner) + reshape(iota(call.builder(), product(inner)), inner);
  Term losses = -take(merge_axes(logs, 0, logs.rank()), 0, position);
  Term weights = filled(call.builder(), logs.dtype(), samples, 1);
  if (const std::optional<Term> per_class = call.optional_input(2)) {
    require_shape(*per_class, {classes}, "the weights");
    weights = take(*per_class, 0, target);
    losses = losses * weights;
  }
  const auto total = [&](Term x) {
    return reshape(reduce(Combiner::sum, unless_ignored(x), axis_range(0, last)), {});
  };
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return unless_ignored(losses);
  const Term sum = total(losses);
  return reduction == "sum" ? sum : sum / total(weights);
}

Term scores_of(const Call& call) {
  require_least_rank(call.input(0), 2, "the scores");
  return call.input(0);
}

Term likelihood_loss(const Call& call) { return negative_log_likelihood(call, scores_of(call), 1); }

Terms cross_entropy_loss(const Call& call) {
  const int last = scores_of(call).rank() - 1;
  const Term logs = emit(Softmax{.logarithm = true}, {move_axis(scores_of(call), 1, last)});
  return {negative_log_likelihood(call, logs, last), move_axis(logs, last, 1)};
}

}  // namespace

Operators loss_operators() {
  // clang-format off
  return {
      {"NegativeLogLikelihoodLoss", 12, float_types, {"input", indices("target"), matching("weight").optional()},
       {"reduction", "ignore_index"}, likelihood_loss, Work::widened},
      {"SoftmaxCrossEntropyLoss", 12, float_types, {"scores", indices("labels"), matching("weights").optional()},
       {"reduction", "ignore_index"}, cross_entropy_loss, Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
