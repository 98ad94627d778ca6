// RNN, GRU and LSTM. The inputs of all the time steps go through one MatMul, and a loop does the rest.
#include <algorithm>
#include <array>
#include <functional>

#include "core/base/text.h"
#include "core/ops/compose.h"
#include "core/ops/repeat.h"

namespace graphrun::ops {
namespace {

struct ActivationKind {
  std::string_view name;
  Term (*apply)(Term x, double alpha, double beta);
  std::optional<double> alpha;  ///< This is the default, if the activation takes an alpha.
  std::optional<double> beta;
};

template <Function function>
Term plain(Term x, double /*alpha*/, double /*beta*/) {
  return map(function, {x});
}

constexpr std::array activation_kinds = std::to_array<ActivationKind>({
    {"Relu", plain<Function::relu>},
    {"Tanh", plain<Function::tanh>},
    {"Sigmoid", plain<Function::sigmoid>},
    {"Softplus", plain<Function::softplus>},
    {"Softsign", [](Term x, double, double) { return x / (abs(x) + 1); }},
    {"Affine", affine, 1, 0},
    {"LeakyRelu", [](Term x, double a, double) { return where(less(x, 0), x * a, x); }, 0.01},
    {"ThresholdedRelu", [](Term x, double a, double) { return where(less(a, x), x, 0); }, 1},
    {"Elu", [](Term x, double a, double) { return where(less(x, 0), map(Function::expm1, {x}) * a, x); }, 1},
    {"ScaledTanh", [](Term x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
    {"HardSigmoid", [](Term x, double a, double b) { return clamp(affine(x, a, b), 0, 1); }, 0.2, 0.5},
});

using Activation = std::function<Term(Term)>;

const ActivationKind& activation_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const ActivationKind& kind : activation_kinds) {
    if (lower_case(kind.name) == lower_case(name)) return kind;
    names.push_back(kind.name);
  }
  refuse("unknown activation {}{}", quote(name), suggestion(name, names));
}

/// Returns the activations of each direction in turn. Each takes the next alpha and the next beta only if it
/// has a use for them.
std::vector<Activation> activations_of(const Call& call, const Strings& defaults, int directions) {
  Strings names = defaults;
  if (directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  const size_t needed = names.size();
  names = call.texts("activations").value_or(names);
  if (names.size() != needed && names.size() != 2 * defaults.size())
    refuse("activations must have {} names, not {}", needed, names.size());

  const auto next = [](std::vector<double>& given, std::optional<double> fallback) {
    if (!fallback || given.empty()) return fallback.value_or(0);
    const double value = given.front();
    given.erase(given.begin());
    return value;
  };
  std::vector<double> alphas = call.reals("activation_alpha");
  std::vector<double> betas = call.reals("activation_beta");
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const ActivationKind& kind = activation_named(name);
    activations.emplace_back([&kind, alpha = next(alphas, kind.alpha),
                              beta = next(betas, kind.beta)](Term x) { return kind.apply(x, alpha, beta); });
  }
  return activations;
}

/// DynamicQuantizeLSTM is an LSTM whose W and R are transposed, and are bytes. Inputs 8 to 11 are their
/// scales and zero points. X is quantised as a whole, and the state at each time step.
bool is_quantized(const Call& call) { return is_integer(call.input(1).dtype()); }

/// One time step of one direction.
struct TimeStep {
  const Call& call;
  LoopBody& body;
  int direction;
  Dim hidden;
  std::span<const Activation> activations;
  Term input;  ///< It is X W' + Wb, [batch, gates * hidden], plus Rb unless the cell keeps Rb apart.

  /// Returns the part of `all` that belongs to `count` gates from `first` on, along its last axis.
  Term gates(Term all, int first, int count = 1) const {
    return slice_axis(all, all.rank() - 1, hidden * first, hidden * count);
  }

  /// Returns this direction's part of an input.
  Term own(size_t position) const { return pick(body.bring(call.input(position)), 0, direction); }

  /// Returns h R' for `count` gates from `first` on.
  Term recurrence(Term h, int first, int count) const {
    if (is_quantized(call))
      return gates(scaled_product(dynamically_quantized(h), {own(2), own(10), own(11)}), first, count);
    return batched_matmul(h, gates(swap_axes(own(2), 0, 1), first, count));
  }

  Term activate(size_t which, Term x) const {
    return activations[which](call.has("clip") ? clamp(x, -call.real("clip"), call.real("clip")) : x);
  }
};

struct Cell {
  int gates;
  int states;  ///< The first state is the output. The inputs from 5 on give their initial values.
  Strings activations;
  Terms (*next)(const TimeStep& step, const Terms& states);
  bool keeps_recurrent_bias = false;
};

Terms simple_step(const TimeStep& step, const Terms& states) {
  return {step.activate(0, step.recurrence(states[0], 0, 1) + step.input)};
}

/// The gates are update, reset and hidden.
Terms gru_step(const TimeStep& step, const Terms& states) {
  const Term h = states[0];
  const bool reset_last = step.call.flag("linear_before_reset");
  Term recurrent = step.recurrence(h, 0, reset_last ? 3 : 2);
  if (reset_last && step.call.optional_input(3)) recurrent = recurrent + step.gates(step.own(3), 3, 3);
  const auto gate = [&](int k) {
    return step.activate(0, step.gates(recurrent, k) + step.gates(step.input, k));
  };
  const Term update = gate(0);
  const Term reset = gate(1);
  const Term remembered = reset_last ? reset * step.gates(recurrent, 2) : step.recurrence(reset * h, 2, 1);
  const Term candidate = step.activate(1, remembered + step.gates(step.input, 2));
  return {(1 - update) * candidate + update * h};
}

/// The gates are input, output, forget and cell.
Terms lstm_step(const TimeStep& step, const Terms& states) {
  const Term sums = step.recurrence(states[0], 0, 4) + step.input;
  const auto gate = [&](int k, Term cell) {
    const Term sum = step.gates(sums, k);
    return step.activate(0, step.call.optional_input(7) ? sum + step.gates(step.own(7), k) * cell : sum);
  };
  const Term input = gate(0, states[1]);
  const Term forget = step.call.flag("input_forget") ? 1 - input : gate(2, states[1]);
  const Term cell = forget * states[1] + input * step.activate(1, step.gates(sums, 3));
  return {gate(1, cell) * step.activations[2](cell), cell};
}

class Layer {
 public:
  Layer(const Call& call, Cell cell)
      : call_(call),
        cell_(std::move(cell)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(call.flag("layout")),
        activations_(activations_of(call, cell_.activations, directions_)) {
    const Term x = call.input(0);
    require_rank(x, 3, "X");
    require_rank(call.input(2), 3, "R");
    length_ = x.dim(batch_first_ ? 1 : 0);
    batch_ = x.dim(batch_first_ ? 0 : 1);
    hidden_ =
        call.has("hidden_size") ? call.integer("hidden_size") : call.input(2).dim(is_quantized(call) ? 1 : 2);
    if (call.has("clip") && !(call.real("clip") > 0))
      refuse("clip must be above 0, not {}", call.real("clip"));

    const Dim width = hidden_ * cell_.gates;
    const Dims state = batch_first_ ? Dims{batch_, directions_, hidden_} : Dims{directions_, batch_, hidden_};
    const auto require = [&](size_t position, const Dims& dims, std::string_view what) {
      if (const auto given = call.optional_input(position)) require_shape(*given, dims, what);
    };
    const auto weights = [&](Dim depth) {
      return is_quantized(call) ? Dims{directions_, depth, width} : Dims{directions_, width, depth};
    };
    require(1, weights(x.dim(2)), "W");
    require(2, weights(hidden_), "R");
    for (size_t position = 8; position < 12 && is_quantized(call); ++position) {
      require(position, call.input(position).rank() == 2 ? Dims{directions_, width} : Dims{directions_},
              "each scale and zero point");
    }
    require(3, {directions_, width * 2}, "B");
    require(4, {batch_}, "sequence_lens");
    require(5, state, "initial_h");
    require(6, state, "initial_c");
    require(7, {directions_, hidden_ * 3}, "P");
  }

  /// Returns the output of every time step, and then the last states.
  Terms run() const {
    std::vector<Terms> parts(1 + cell_.states);
    for (int direction = 0; direction < directions_; ++direction) {
      const Terms last = run_direction(direction);
      parts[0].push_back(reshape(last.back(), {length_, 1, batch_, hidden_}));
      for (int k = 0; k < cell_.states; ++k) parts[k + 1].push_back(unsqueeze(last[k], direction_axis()));
    }
    const Term outputs = concat(parts[0], 1);
    Terms results = {batch_first_ ? move_axis(outputs, 2, 0) : outputs};
    for (int k = 0; k < cell_.states; ++k) results.push_back(concat(parts[k + 1], direction_axis()));
    return results;
  }

 private:
  int direction_axis() const { return batch_first_ ? 1 : 0; }

  /// Returns X with zeros after the end of its longest sequence, so that those steps do not widen its scale.
  Term live_inputs() const {
    const std::optional<Term> lengths = call_.optional_input(4);
    if (!lengths) return call_.input(0);
    const Term longest = reduce(Combiner::max, cast(*lengths, DType::int64), {0});
    const Term live = less(iota(call_.builder(), length_), longest);
    return where(align(live, batch_first_ ? 1 : 0, 3), call_.input(0), 0);
  }

  /// Returns TimeStep::input for all the time steps, laid out as X is.
  Term projected_inputs(int direction) const {
    const auto own = [&](size_t position) { return pick(call_.input(position), 0, direction); };
    const Term x = call_.input(0);
    const Term projected =
        is_quantized(call_) ? scaled_product(dynamically_quantized(live_inputs()), {own(1), own(8), own(9)})
                            : batched_matmul(x, swap_axes(own(1), 0, 1));
    if (!call_.optional_input(3)) return projected;
    const Term biases = reshape(own(3), {2, hidden_ * cell_.gates});
    return projected + (cell_.keeps_recurrent_bias ? pick(biases, 0, 0) : reduce(Combiner::sum, biases, {0}));
  }

  /// Returns the last states, and then the outputs, with a row for each time step.
  Terms run_direction(int direction) const {
    Builder& builder = call_.builder();
    const Term inputs = projected_inputs(direction);
    Terms first;
    for (int k = 0; k < cell_.states; ++k) {
      const std::optional<Term> given = call_.optional_input(5 + k);
      first.push_back(given ? pick(*given, direction_axis(), direction)
                            : filled(builder, inputs.dtype(), {batch_, hidden_}, 0));
    }
    first.push_back(filled(builder, inputs.dtype(), {length_, batch_ * hidden_}, 0));
    std::optional<Term> lengths = call_.optional_input(4);
    if (lengths) lengths = align(checked_index(*lengths, length_ + 1), 0, 2);

    const bool backwards = direction == 1 || direction_ == "reverse";
    const auto activations = std::span(activations_).subspan(direction * cell_.activations.size());
    // The steps beyond the longest sequence would change nothing. A single step needs no loop.
    const Term trips = lengths && length_ != 1 ? max(reshape(reduce(Combiner::max, *lengths, {0}), {}), 0)
                                               : constant(builder, {length_}, {});
    const Term last = trips - 1;
    return repeat(trips, first, [&](LoopBody& body) {
      const Term time = backwards ? body.bring(last) - body.trip() : body.trip();
      const Term input = take(body.bring(inputs), batch_first_ ? 1 : 0, time);
      const Terms& states = body.carried();
      Terms next = cell_.next({call_, body, direction, hidden_, activations, input}, states);
      Term output = next[0];
      if (lengths) {
        // Beyond its own length, a sequence keeps its state and gives zeros.
        const Term live = less(time, body.bring(*lengths));
        output = where(live, output, 0);
        for (int k = 0; k < cell_.states; ++k) next[k] = where(live, next[k], states[k]);
      }
      next.push_back(with_row(states.back(), time, output));
      return next;
    });
  }

  const Call& call_;
  Cell cell_;
  std::string_view direction_;
  int directions_;
  bool batch_first_;
  std::vector<Activation> activations_;
  Dim length_;
  Dim batch_;
  Dim hidden_;
};

Terms rnn(const Call& call) { return Layer(call, {1, 1, {"Tanh"}, simple_step}).run(); }

Terms gru(const Call& call) {
  return Layer(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step, call.flag("linear_before_reset")}).run();
}

Terms lstm(const Call& call) { return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).run(); }

Operator recurrent_row(std::string_view name, Terms (*lower)(const Call&), std::vector<InputRule> inputs,
                       std::vector<AttributeRule> attributes) {
  inputs.insert(inputs.begin(), {"X", "W", "R", matching("B").optional(), indices("sequence_lens").optional(),
                                 matching("initial_h").optional()});
  attributes.insert(attributes.begin(), {"hidden_size", "direction", since(14, "layout"), "activations",
                                         "activation_alpha", "activation_beta", "clip"});
  return {name, 7, float_types, std::move(inputs), std::move(attributes), lower, Work::product};
}

}  // namespace

Operators recurrent_operators() {
  return {
      recurrent_row("RNN", rnn, {}, {}),
      recurrent_row("GRU", gru, {}, {"linear_before_reset"}),
      recurrent_row("LSTM", lstm, {matching("initial_c").optional(), matching("P").optional()},
                    {"input_forget"}),
  };
}

Operators onnxruntime_recurrent_operators() {
  const auto bytes = [](const char* name) { return typed(name, byte_types); };
  Operator row = recurrent_row("com.microsoft.DynamicQuantizeLSTM", lstm,
                               {matching("initial_c").optional(), matching("P").optional(), "W_scale",
                                bytes("W_zero_point"), "R_scale", bytes("R_zero_point")},
                               {"input_forget"});
  row.first_opset = 1;
  row.types = DType::float32;
  row.inputs[1] = bytes("W");
  row.inputs[2] = bytes("R");
  return {row};
}

}  // namespace graphrun::ops
