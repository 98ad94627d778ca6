#include "core/ir/evaluate.h"

#include <algorithm>

#include "core/base/overloaded.h"
#include "core/ir/clusters.h"
#include "core/ir/evaluate_rules.h"
#include "core/ir/node_error.h"
#include "core/ir/shape_rules.h"

namespace graphrun {
namespace {

using evaluator::Inputs;
using Tensors = std::vector<Tensor>;

std::vector<Type> types_of_results(const Primitive& primitive, Inputs inputs) {
  std::vector<Type> types;
  types.reserve(inputs.size());
  std::vector<const Type*> pointers;
  for (const Tensor& input : inputs) {
    pointers.push_back(&types.emplace_back(Type{input.dtype(), static_dims(input.shape())}));
  }
  return result_types(primitive, pointers);
}

/// Returns the elements of a cluster's step. The caller gives them their shape.
Tensor evaluate_step(const Fused& fused, const Step& step, Inputs in, Inputs earlier) {
  const auto& args = step.args;
  switch (step.kind) {
    case Step::Kind::load: return in[args[0]];
    case Step::Kind::position: return evaluate(Iota{fused.space}, {})[0];
    case Step::Kind::lookup: return evaluate(Gather{0}, Tensors{in[args[0]], earlier[args[1]]})[0];
    case Step::Kind::gather: return evaluate(Gather{args[2]}, Tensors{in[args[0]], in[args[1]]})[0];
    case Step::Kind::head: {
      const Conv* conv = std::get_if<Conv>(&fused.head);
      return evaluate(conv != nullptr ? Primitive(*conv) : std::get<MatMul>(fused.head),
                      in.first(head_inputs(fused)))[0];
    }
    case Step::Kind::apply: {
      Tensors arguments;
      for (int k = 0; k < info(step.function).arity; ++k) arguments.push_back(earlier[args[k]]);
      return evaluate(Map{step.function, step.dtype}, arguments)[0];
    }
  }
  GRAPHRUN_UNREACHABLE();
}

Tensors evaluate_fused(const Fused& fused, Inputs in) {
  Tensors steps;
  for (const Step& step : fused.steps) {
    try {
      steps.push_back(evaluate_step(fused, step, in, steps).reshaped(sizes(fused.space)));
    } catch (const Error& error) {
      throw NodeError(step.origin, error.what());
    }
  }
  Tensors results;
  for (const Fused::Result& result : fused.results) {
    results.push_back(steps[result.step].reshaped(sizes(result.dims)));
  }
  if (fused.tail) results.back() = evaluate(*fused.tail, Tensors{results.back()})[0];
  return results;
}

/// Returns `factor` less its zero point, as int32. A vector of zero points lies along `axis`.
Tensor centered(const Tensor& factor, const Tensor& zero, int axis) {
  Shape aligned(factor.rank(), 1);
  aligned[axis] = zero.count();
  const View repeat{Broadcast{static_dims(factor.shape())}};
  const Tensor zeros = evaluate(repeat, Tensors{zero.cast(DType::int32).reshaped(aligned)})[0];
  return evaluate(Map{Function::sub, DType::int32}, Tensors{factor.cast(DType::int32), zeros})[0];
}

Tensors evaluate_quantized(Primitive product, Inputs in) {
  auto* conv = std::get_if<Conv>(&product);
  (conv != nullptr ? conv->quantized : std::get<MatMul>(product).quantized) = false;
  const int channels = conv != nullptr ? 0 : in[1].rank() - 1;
  return evaluate(product, Tensors{centered(in[0], in[2], 0), centered(in[1], in[3], channels)});
}

Tensors evaluate_parts(const Primitive& kernel, Inputs in) {
  Tensors passed;
  for (const PlacedPart& part : parts_of(kernel)) {
    const bool first = passed.empty();
    const Inputs own = in.first(part.end).subspan(part.offset + passed.size());
    passed.insert(passed.end(), own.begin(), own.end());
    passed = evaluate(*part.cluster, passed);
    if (first && is_any_of<Attention>(kernel)) passed = evaluate(Softmax{}, passed);
  }
  return passed;
}

Tensors evaluate_normalize_block(const NormalizeBlock& block, Inputs in) {
  Tensors results = evaluate(*block.before.cluster, in.first(block.before.inputs));
  const auto pass_through = [&](const Primitive& primitive, Inputs others) {
    Tensors taken = {results.back()};
    taken.insert(taken.end(), others.begin(), others.end());
    results.back() = evaluate(primitive, taken)[0];
  };
  const Inputs later = in.subspan(block.before.inputs);
  pass_through(block.normalize, later.subspan(block.after ? block.after->inputs : 0));
  if (block.after) pass_through(*block.after->cluster, later.first(block.after->inputs));
  return results;
}

}  // namespace

std::vector<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> inputs) {
  const std::vector<Type> types = types_of_results(primitive, inputs);
  if (std::ranges::all_of(types, [](const Type& type) { return type.count() == 0; })) {
    Tensors empty;
    for (const Type& type : types) empty.emplace_back(type.dtype, type.shape());
    return empty;
  }
  if (is_any_of<MatMul, Conv>(primitive) && is_quantized(primitive))
    return evaluate_quantized(primitive, inputs);
  if (is_any_of<MatMul, Conv>(primitive) && is_half(inputs[0].dtype()))
    return evaluate(primitive, Tensors{inputs[0].cast(DType::float32), inputs[1].cast(DType::float32)});
  if (is_any_of<Pool>(primitive) && is_half(inputs[0].dtype()))
    return {evaluate(primitive, Tensors{inputs[0].cast(DType::float32)})[0].cast(inputs[0].dtype())};
  const Shape shape = types[0].shape();
  return match(
      primitive, [&](const Constant& constant) { return Tensors{constant.value}; },
      [&](const Delay&) { return Tensors{inputs[0]}; },
      [&](const Fused& fused) { return evaluate_fused(fused, inputs); },
      [&](const Attention&) { return evaluate_parts(primitive, inputs); },
      [&](const DepthwiseBlock&) { return evaluate_parts(primitive, inputs); },
      [&](const NormalizeBlock& block) { return evaluate_normalize_block(block, inputs); },
      [&](const auto& kind) -> Tensors {
        if constexpr (requires { evaluator::compute(kind, inputs, shape); }) {
          return Tensors{evaluator::compute(kind, inputs, shape)};
        }
        GRAPHRUN_UNREACHABLE();
      });
}

Tensor in_order(const Tensor& tensor, const Axes& order) {
  if (std::ranges::is_sorted(order)) return tensor;
  return evaluate(View{Transpose{order}}, std::array{tensor})[0].reshaped(tensor.shape());
}

Tensor from_order(const Tensor& stored, const Axes& order) {
  if (std::ranges::is_sorted(order)) return stored.clone();
  Shape shape;
  Axes back(order.size());
  for (const int axis : order) {
    back[axis] = static_cast<int>(shape.size());
    shape.push_back(stored.shape()[axis]);
  }
  return evaluate(View{Transpose{back}}, std::array{stored.reshaped(shape)})[0].clone();
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> parameters) {
  IdVector<ValueId, Tensor> values(graph.values.size());
  const auto values_of = [&](const std::vector<ValueId>& ids) {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(values[id]);
    return tensors;
  };
  for (const Node& node : graph.nodes) {
    const Input* input = node.as<Input>();
    Tensors results = input != nullptr ? Tensors{parameters[input->index]}
                                       : evaluate(node.primitive, values_of(node.inputs));
    for (size_t k = 0; k < results.size(); ++k) values[node.outputs[k]] = std::move(results[k]);
  }
  return values_of(graph.results);
}

}  // namespace graphrun
