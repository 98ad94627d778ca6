#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "core/ir/rewriter.h"
#include "core/passes/passes.h"
#include "core/passes/pattern.h"

namespace graphrun {
namespace {

using namespace pattern;  // NOLINT(google-build-using-namespace): the patterns read as formulas.

/// What a pattern is replaced by, given what it bound.
struct Replacement {
  Primitive primitive;
  std::vector<ValueId> inputs;
  int later_axes = 0;  ///< If not 0, the primitive works on an earlier axis, which is swapped with the last.
};

struct Rule {
  std::string_view name;
  std::vector<Pattern> forms;
  std::optional<Replacement> (*replace)(const Graph&, const Match&);
  /// A 16-bit formula is replaced too. Unless the primitive is a Map, it then stands between two casts.
  bool takes_halves = false;
};

enum Slot : uint8_t { input, epsilon, scale, shift, normalized };

template <Function function>
std::optional<Replacement> as_map(const Graph& graph, const Match& match) {
  return Replacement{Map{function, graph.type(match[input]).dtype}, {match[input]}};
}

std::optional<Replacement> as_softmax(const Graph& /*graph*/, const Match& match) {
  return Replacement{Softmax{}, {match[input]}};
}

/// The mean is rounded once, so that of equal numbers is exact.
std::optional<Replacement> as_mean(const Graph& graph, const Match& match) {
  const Node& sum = graph.producer(match[input]);
  Reduce mean = *sum.as<Reduce>();
  mean.mean = true;
  return Replacement{mean, sum.inputs};
}

template <int later_axes>
Rule log_softmax_rule(const Pattern& x) {
  const Pattern shifted = x - repeated(axis_reduction(Combiner::max, x, later_axes));
  const Pattern sum = axis_reduction(Combiner::sum, call(Function::exp, shifted), later_axes);
  const auto replace = [](const Graph& /*graph*/, const Match& match) {
    return std::optional(Replacement{Softmax{.logarithm = true}, {match[input]}, later_axes});
  };
  return {"log-softmax", {shifted - repeated(call(Function::log, sum))}, replace, true};
}

template <bool centered>
std::optional<Replacement> as_normalize(const Graph& graph, const Match& match) {
  const std::optional<double> value = scalar_value(graph, match[epsilon]);
  if (!value) return std::nullopt;
  return Replacement{Normalize{*value, centered}, {match[input]}};
}

bool is_row_parameter(const Graph& graph, ValueId parameter, ValueId data) {
  const Dims& dims = graph.type(parameter).dims;
  return dims.size() == 1 && dims[0] == graph.type(data).dims.back();
}

std::optional<Replacement> as_whole_layer_norm(const Graph& graph, const Match& match) {
  std::optional<Replacement> replacement = as_normalize<true>(graph, match);
  for (const Slot slot : {scale, shift}) {
    if (!replacement || !is_row_parameter(graph, match[slot], match[input])) return std::nullopt;
    replacement->inputs.push_back(match[slot]);
  }
  return replacement;
}

/// Adds the scale, or after it the shift, to a Normalize.
template <Slot slot>
std::optional<Replacement> as_affine(const Graph& graph, const Match& match) {
  const Node& node = graph.producer(match[normalized]);
  if (!node.is<Normalize>() || node.inputs.size() != (slot == scale ? 1 : 2)) return std::nullopt;
  if (!is_row_parameter(graph, match[slot], match[normalized])) return std::nullopt;
  Replacement replacement{node.primitive, node.inputs};
  replacement.inputs.push_back(match[slot]);
  return replacement;
}

/// Returns the patterns for a·b·c, however it is grouped.
std::vector<Pattern> products_of(const Pattern& a, const Pattern& b, const Pattern& c) {
  return {a * b * c, a * c * b, b * c * a};
}

std::vector<Pattern> gelu_forms(const Pattern& x, const Pattern& bell) {
  std::vector<Pattern> forms = products_of(x, bell + 1, 0.5);
  forms.push_back(x * (bell + 1) / 2);
  forms.push_back(x * ((bell + 1) / 2));
  forms.push_back(x / 2 * (bell + 1));
  return forms;
}

std::vector<Pattern> hard_swish_forms(const Pattern& x) {
  const auto clamped = [](const Pattern& y, double high) {
    return call(Function::min, either(call(Function::max, y, 0), call(Function::relu, y)), high);
  };
  const Pattern sixths = clamped(x + 3, 6);
  std::vector<Pattern> forms = products_of(x, sixths, 1.0 / 6);
  forms.insert(forms.end(), {x * clamped(x * (1.0 / 6) + 0.5, 1), x * sixths / 6, x * (sixths / 6)});
  return forms;
}

/// Returns the forms of sqrt(mean(x^2) + epsilon), and those of its reciprocal.
std::pair<Pattern, Pattern> deviations_of(const Pattern& x) {
  const Pattern square = either(x * x, call(Function::pow, x, 2));
  const Pattern variance = row_mean(square) + bind(epsilon);
  const Pattern root = call(Function::sqrt, variance);
  // This is how Pow by 0.5 is lowered.
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Pattern half_power =
      pattern::select(call(Function::equal, variance, -infinity), infinity, call(Function::abs, root));
  const Pattern deviation = either(root, half_power);
  return {deviation, either(1 / deviation, call(Function::pow, variance, -0.5))};
}

std::vector<Pattern> normalize_forms(const Pattern& x) {
  const auto [deviation, inverse] = deviations_of(x);
  return {x / repeated(deviation), x * repeated(inverse)};
}

/// Keras folds the mean into the shift, which as written loses the digits of a row that is far from 0.
Pattern keras_layer_norm(const Pattern& x) {
  const Pattern mean = repeated(row_mean(x));
  const Pattern factor = repeated(deviations_of(x - mean).second) * repeated(bind(scale));
  return x * factor + (repeated(bind(shift)) - mean * factor);
}

const std::vector<Rule>& rules() {
  static const std::vector<Rule> table = [] {
    const Pattern x = bind(input);
    const Pattern cube = either(x * x * x, call(Function::pow, x, 3));
    const Pattern scaled = either(x / std::numbers::sqrt2, x * (1 / std::numbers::sqrt2));
    const double slope = std::sqrt(2 / std::numbers::pi);
    const Pattern curve = either(slope * (x + 0.044715 * cube), slope * x * (1 + 0.044715 * x * x));
    // Without the subtraction, exp overflows where Softmax does not, so that form is left as it is.
    const Pattern exponential = call(Function::exp, x - repeated(row_reduction(Combiner::max, x)));
    return std::vector<Rule>{
        {"gelu", gelu_forms(x, call(Function::erf, scaled)), as_map<Function::gelu>, true},
        {"gelu", gelu_forms(x, call(Function::tanh, curve)), as_map<Function::gelu_tanh>, true},
        {"hard-swish", hard_swish_forms(x), as_map<Function::hard_swish>},
        {"silu",
         {x * call(Function::sigmoid, x), x / (1 + call(Function::exp, call(Function::neg, x)))},
         as_map<Function::silu>,
         true},
        {"softmax", {exponential / repeated(row_reduction(Combiner::sum, exponential))}, as_softmax},
        log_softmax_rule<0>(x),
        log_softmax_rule<1>(x),
        log_softmax_rule<2>(x),
        log_softmax_rule<3>(x),
        {"layer-norm", normalize_forms(x - repeated(row_mean(x))), as_normalize<true>},
        {"layer-norm", {keras_layer_norm(x)}, as_whole_layer_norm},
        {"mean", {sum_over_count(input)}, as_mean},
        {"rms-norm", normalize_forms(x), as_normalize<false>},
        {"norm-scale", {consumed(normalized) * repeated(bind(scale))}, as_affine<scale>},
        {"norm-shift", {consumed(normalized) + repeated(bind(shift))}, as_affine<shift>},
    };
  }();
  return table;
}

bool may_end_pattern(const Node& node) {
  const auto* map = node.as<Map>();
  return map != nullptr && is_float(map->result) && info(map->function).arity == 2;
}

/// Searching for a pattern first costs far less than copying a graph that has none.
bool holds_pattern(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto matches = [&](const Pattern& form) { return form.match(graph, node.outputs[0]).has_value(); };
    return may_end_pattern(node) && std::ranges::any_of(rules(), [&](const Rule& rule) {
             return std::ranges::any_of(rule.forms, matches);
           });
  });
}

class Recognizer {
 public:
  Recognizer(const Program& program, const Graph& graph, DecisionLog& log)
      : program_(program),
        from_(graph),
        log_(log),
        rewriter_(graph),
        graph_(rewriter_.graph()),
        users_(uses_of(graph)) {}

  /// Patterns are matched in the new graph, so that one may build on what another has left.
  Graph run() {
    for (const NodeId id : from_.nodes.ids()) {
      const NodeId added = rewriter_.copy(id);
      note_uses(id);
      if (!may_end_pattern(graph_.nodes[added])) continue;
      for (const Rule& rule : rules()) {
        if (try_rule(rule, id, added)) break;
      }
    }
    return rewriter_.finish();
  }

 private:
  void note_uses(NodeId old) {
    use_counts_.resize(graph_.values.size());
    for (const ValueId output : from_.nodes[old].outputs)
      use_counts_[rewriter_[output]] = users_[output].size();
  }

  /// Returns whether the matched nodes can go: nothing else uses them, and no pin, mark or edge keeps them.
  bool is_self_contained(const Match& match, NodeId root) const {
    return std::ranges::all_of(match.nodes, [&](NodeId id) {
      const Node& node = graph_.nodes[id];
      if (!node.after.empty() || node.device != graph_.nodes[root].device ||
          program_.origins[node.origin].expensive)
        return false;
      const auto takes_it = [&](NodeId user) {
        return std::ranges::count(graph_.nodes[user].inputs, node.outputs[0]) > 0;
      };
      return id == root ||
             std::cmp_equal(std::ranges::count_if(match.nodes, takes_it), use_counts_[node.outputs[0]]);
    });
  }

  bool try_rule(const Rule& rule, NodeId old, NodeId root) {
    const ValueId value = graph_.nodes[root].outputs[0];
    if (is_half(graph_.type(value).dtype) && !rule.takes_halves) return false;
    for (const Pattern& form : rule.forms) {
      const std::optional<Match> match = form.match(graph_, value);
      std::optional<Replacement> replacement = match ? rule.replace(graph_, *match) : std::nullopt;
      // A constant of the formula may have broadcast its result to a larger shape.
      if (!replacement || product(graph_.type((*match)[(*match)[input] ? input : normalized]).dims) !=
                              product(graph_.type(value).dims))
        continue;
      if (!is_self_contained(*match, root)) {
        log_.note(graph_.nodes[root].origin, "not-recognized", "shared-part",
                  "it ends a spelled-out {}, but a part of that is needed elsewhere, or is pinned, marked or "
                  "ordered apart",
                  rule.name);
        return false;
      }
      replace(rule, old, root, *match, std::move(*replacement));
      return true;
    }
    return false;
  }

  void replace(const Rule& rule, NodeId old, NodeId root, const Match& match, Replacement replacement) {
    Node node{.primitive = std::move(replacement.primitive),
              .inputs = std::move(replacement.inputs),
              .origin = graph_.nodes[root].origin,
              .device = graph_.nodes[root].device};
    for (const NodeId id : match.nodes) {
      for (const OriginId origin : graph_.nodes[id].origins()) {
        if (std::ranges::find(node.covers, origin) == node.covers.end()) node.covers.push_back(origin);
      }
    }
    for (const OriginId origin : node.covers) {
      if (!explained_.insert(origin).second) continue;
      log_.note(origin, "recognized", rule.name, "it is part of a spelled-out {} that ends at {}", rule.name,
                quoted(program_, node.origin));
    }
    if (node.covers.size() == 1) node.covers.clear();
    rewriter_.replace(old, adapted(std::move(node), replacement.later_axes,
                                   graph_.type(graph_.nodes[root].outputs[0]).dims));
    note_uses(old);
  }

  /// Puts `node` between the views and casts that it needs, and returns the last node without adding it.
  Node adapted(Node node, int later_axes, Dims result_dims) {
    const Type type = graph_.type(node.inputs[0]);
    std::vector<Primitive> afterwards;
    const auto surround = [&](const Primitive& before, const Primitive& after) {
      node.inputs[0] = rewriter_.emit(before, {node.inputs[0]}, node);
      afterwards.push_back(after);
    };
    if (node.is<Reduce>() || result_dims != type.dims)
      afterwards.emplace_back(View{Reshape{std::move(result_dims)}});
    if (later_axes > 0) {
      Axes order(type.rank());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order.back(), order.rbegin()[later_axes]);
      surround(View{Transpose{order}}, View{Transpose{order}});
    }
    if (is_half(type.dtype) && !node.is<Map>())
      surround(Map{Function::cast, DType::float32}, Map{Function::cast, type.dtype});
    for (; !afterwards.empty(); afterwards.pop_back()) {
      const Node next{.primitive = afterwards.back(), .origin = node.origin, .device = node.device};
      const ValueId result = graph_.nodes[graph_.add(std::exchange(node, next))].outputs[0];
      node.inputs = {result};
    }
    return node;
  }

  const Program& program_;
  const Graph& from_;
  DecisionLog& log_;
  std::unordered_set<OriginId> explained_;  ///< A later pattern may take in an earlier one's nodes.
  Rewriter rewriter_;
  Graph& graph_;
  IdVector<ValueId, std::vector<NodeId>> users_;  ///< These are the old graph's.
  IdVector<ValueId, size_t> use_counts_;          ///< These count the uses of the new graph's values.
};

}  // namespace

void recognize(Program& program, const PassContext& context) {
  for_each_graph(program, [&](Graph& graph) {
    if (holds_pattern(graph)) graph = Recognizer(program, graph, context.log).run();
    remove_dead_nodes(graph);
  });
}

}  // namespace graphrun
