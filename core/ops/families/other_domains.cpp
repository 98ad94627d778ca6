// The operators from ONNX's other domains that are plain arithmetic: the optimisers, and two for features.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// An optimiser's inputs: the rate, the count of earlier updates, then all the tensors, all their
/// gradients, and all their states of each kind.
class Update {
 public:
  Update(const Call& call, int states) : call_(call), inputs_(call.inputs()), kinds_(states + 2) {
    if ((std::ssize(inputs_) - 2) % kinds_ != 0)
      refuse("it takes R, T and {} inputs for each tensor, not {} in all", kinds_, inputs_.size());
    for (int64_t k = 2; k < std::ssize(inputs_); ++k) {
      require_shape(inputs_[k], inputs_[2 + (k - 2) % tensors()].dims(), "each gradient and state");
    }
  }

  Term rate() const { return cast(as_scalar(inputs_[0], "R"), inputs_[2].dtype()); }
  Term count() const { return cast(as_scalar(inputs_[1], "T"), inputs_[2].dtype()); }

  /// `rule` maps a tensor, its regularised gradient and its states to the new tensor and the new states.
  template <typename Rule>
  Terms apply(const Rule& rule) const {
    std::vector<Terms> by_kind(kinds_ - 1);
    for (int64_t k = 0; k < tensors(); ++k) {
      const auto input = [&](int64_t kind) { return inputs_[2 + kind * tensors() + k]; };
      Terms states;
      for (int64_t kind = 2; kind < kinds_; ++kind) states.push_back(input(kind));
      const double decay = call_.real("norm_coefficient");
      const Terms next = rule(input(0), decay == 0 ? input(1) : input(0) * decay + input(1), states);
      for (size_t kind = 0; kind < next.size(); ++kind) by_kind[kind].push_back(next[kind]);
    }
    Terms results;
    for (const Terms& kind : by_kind) results.insert(results.end(), kind.begin(), kind.end());
    return results;
  }

 private:
  int64_t tensors() const { return (std::ssize(inputs_) - 2) / kinds_; }

  const Call& call_;
  Terms inputs_;
  int64_t kinds_;
};

Terms adagrad(const Call& call) {
  const Update update(call, 1);
  const Term rate = update.rate() / affine(update.count(), call.real("decay_factor"), 1);
  return update.apply([&](Term x, Term gradient, const Terms& states) -> Terms {
    const Term squares = states[0] + gradient * gradient;
    return {x - rate * gradient / (sqrt(squares) + call.real("epsilon", 1e-6)), squares};
  });
}

Terms momentum(const Call& call) {
  const Update update(call, 1);
  const bool nesterov = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  const double alpha = call.real("alpha");
  const Term rate = update.rate();
  const Term later = less(0, update.count());
  return update.apply([&](Term x, Term gradient, const Terms& states) -> Terms {
    const Term velocity = states[0] * alpha + where(later, gradient * call.real("beta"), gradient);
    return {x - rate * (nesterov ? gradient + velocity * alpha : velocity), velocity};
  });
}

Terms adam(const Call& call) {
  const Update update(call, 2);
  const double alpha = call.real("alpha", 0.9);
  const double beta = call.real("beta", 0.999);
  const Term count = update.count();
  const auto bias = [&](double decay) { return 1 - map(Function::pow, {decay, count}); };
  const Term rate = update.rate() * where(less(0, count), sqrt(bias(beta)) / bias(alpha), 1);
  return update.apply([&](Term x, Term gradient, const Terms& states) -> Terms {
    const Term first = states[0] * alpha + gradient * (1 - alpha);
    const Term second = states[1] * beta + gradient * gradient * (1 - beta);
    const Term moved = x - rate * first / (sqrt(second) + call.real("epsilon", 1e-6));
    return {affine(moved, 1 - call.real("norm_coefficient_post")), first, second};
  });
}

Term binarizer(const Call& call) {
  const Term x = call.input(0);
  return cast(less(call.real("threshold"), is_float(x.dtype()) ? x : cast(x, DType::float64)), x.dtype());
}

/// One row of features gives a matrix of one row.
Term extract_features(const Call& call) {
  require_least_rank(call.input(0), 1, "the input");
  const Term x = call.input(0).rank() == 1 ? unsqueeze(call.input(0), 0) : call.input(0);
  return take(x, x.rank() - 1, merge_axes(call.input(1), 0, call.input(1).rank()));
}

}  // namespace

Operators other_domain_operators() {
  const std::vector<InputRule> state = {typed("R", float_types), indices("T"), matching("inputs").variadic()};
  // clang-format off
  return {
      {"ai.onnx.preview.training.Adagrad", 1, float_types, state, {"decay_factor", "epsilon", "norm_coefficient"},
       adagrad, Work::widened},
      {"ai.onnx.preview.training.Momentum", 1, float_types, state,
       {required("alpha"), required("beta"), required("mode"), required("norm_coefficient")}, momentum,
       Work::widened},
      {"ai.onnx.preview.training.Adam", 1, float_types, state,
       {"alpha", "beta", "epsilon", "norm_coefficient", "norm_coefficient_post"}, adam, Work::widened},
      {"ai.onnx.ml.Binarizer", 1, number_types, {"X"}, {"threshold"}, binarizer},
      {"ai.onnx.ml.ArrayFeatureExtractor", 1, all_types, {"X", indices("Y")}, {}, extract_features},
  };
  // clang-format on
}

}  // namespace graphrun::ops
