// Evaluation that keeps track of which elements came from symbolic dimensions.
#include <algorithm>
#include <bit>

#include "core/base/overloaded.h"
#include "core/ir/axis_split.h"
#include "core/ir/evaluate.h"

namespace graphrun {
namespace {

using Inputs = std::span<const Constant>;
using Formulas = std::vector<uint64_t>;

/// Returns an element as a Dim. A float's bits stand in for its size, which is enough for a fingerprint.
Dim dim_at(const Constant& x, int64_t index) {
  const int64_t size = is_float(x.value.dtype()) ? std::bit_cast<int64_t>(x.value.double_at(index))
                                                 : x.value.integer_at(index);
  return {size, x.formulas ? x.formulas.values<uint64_t>()[index] : Dim::fixed};
}

Tensor formulas_of(const Constant& x) {
  return x.formulas ? x.formulas : Tensor::filled(DType::uint64, x.value.shape(), Dim::fixed);
}

/// Returns the formula of an integer `function` of two elements, which may wrap, unlike a Dim's size.
uint64_t arithmetic_formula(Function function, Dim a, Dim b) {
  const Dim unit_a(1, a.formula);
  const Dim unit_b(1, b.formula);
  if (function == Function::mul) return (unit_a * unit_b).formula;
  if (function == Function::div) return (unit_a / unit_b).formula;
  const auto is_size = [](Dim dim) { return dim.size > INT64_MIN / 2 && dim.size < INT64_MAX / 2; };
  if (function == Function::add && is_size(a) && is_size(b)) return (a + b).formula;
  if (function == Function::sub && is_size(a) && is_size(b)) return (a - b).formula;
  return Dim::derived(0, info(function).name, std::array{a, b}).formula;
}

uint64_t mapped_formula(const Map& map, Inputs in, int64_t index) {
  const FunctionInfo& function = info(map.function);
  if (function.rule == ResultRule::boolean) return Dim::fixed;
  Dims args;
  for (const Constant& input : in) args.push_back(dim_at(input, index));
  if (map.function == Function::select) return args[args[0].size != 0 ? 1 : 2].formula;
  if (is_integer(map.result) && is_integer(in[0].value.dtype())) {
    if (map.function == Function::cast) return args[0].formula;
    if (function.arity == 2) return arithmetic_formula(map.function, args[0], args[1]);
  }
  return Dim::derived(0, function.name, args).formula;
}

Tensor mapped(const Map& map, Inputs in, const Tensor& result) {
  Formulas formulas(result.count());
  for (int64_t i = 0; i < result.count(); ++i) formulas[i] = mapped_formula(map, in, i);
  return Tensor::of(result.shape(), formulas);
}

/// Fingerprints multiply as sizes do, so the product of a shape is that of its dimensions.
Tensor reduced(const Reduce& reduce, const Constant& x, const Tensor& result) {
  if (reduce.combiner == Combiner::product && is_integer(result.dtype())) {
    return evaluate(reduce, std::array{x.formulas})[0];
  }
  const AxisSplit split(x.value.shape(), reduce.first_axis, reduce.end_axis);
  Formulas formulas;
  for (int64_t line = 0; line < split.lines(); ++line) {
    Dims from;
    for (int64_t k = 0; k < split.length; ++k) from.push_back(dim_at(x, split.at(line, k)));
    formulas.push_back(Dim::derived(0, name_of(reduce.combiner), from).formula);
  }
  return Tensor::of(result.shape(), formulas);
}

/// Gives every element of the result one formula, derived from all the symbolic inputs.
Tensor mixed(const Primitive& primitive, Inputs in, const Tensor& result) {
  Dims from;
  for (const Constant& input : in) {
    for (int64_t i = 0; input.formulas && i < input.value.count(); ++i) from.push_back(dim_at(input, i));
  }
  return Tensor::of(result.shape(),
                    Formulas(result.count(), Dim::derived(0, name_of(primitive), from).formula));
}

/// Moves the formulas as the primitive moves the elements. The second input of Gather or Scatter is indices.
Tensor moved(const Primitive& primitive, Inputs in, const Tensor& result) {
  const bool indexed = is_any_of<Gather, Scatter>(primitive);
  if (indexed && in[1].formulas) return mixed(primitive, in, result);
  std::vector<Tensor> formulas;
  for (const Constant& input : in) formulas.push_back(formulas_of(input));
  if (indexed) formulas[1] = in[1].value;
  return evaluate(primitive, formulas)[0];
}

Tensor formulas_of_result(const Primitive& primitive, Inputs in, const Tensor& result) {
  if (is_any_of<View, Concat, Pad, Gather>(primitive)) return moved(primitive, in, result);
  return match(
      primitive, [&](const Map& map) { return mapped(map, in, result); },
      [&](const Reduce& reduce) { return reduced(reduce, in[0], result); },
      [&](const Scatter& scatter) { return (scatter.combiner ? mixed : moved)(primitive, in, result); },
      [&](const auto&) { return mixed(primitive, in, result); });
}

bool any_symbolic(const Tensor& formulas) {
  return std::ranges::any_of(formulas.values<uint64_t>(),
                             [](uint64_t formula) { return formula != Dim::fixed; });
}

}  // namespace

std::vector<Constant> fold(const Primitive& primitive, std::span<const Constant> inputs) {
  if (const auto* constant = std::get_if<Constant>(&primitive)) return {*constant};
  std::vector<Tensor> values;
  for (const Constant& input : inputs) values.push_back(input.value);
  const bool symbolic = std::ranges::any_of(inputs, [](const Constant& x) { return bool(x.formulas); });
  std::vector<Constant> results;
  for (const Tensor& value : evaluate(primitive, values)) {
    const Tensor formulas = symbolic ? formulas_of_result(primitive, inputs, value) : Tensor();
    results.push_back({value, formulas && any_symbolic(formulas) ? formulas : Tensor()});
  }
  return results;
}

}  // namespace graphrun
