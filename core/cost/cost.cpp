#include "core/cost/cost.h"

#include <algorithm>
#include <cmath>

#include "core/base/overloaded.h"
#include "core/cost/measured.h"
#include "core/ir/clusters.h"
#include "core/ir/strides.h"
#include "core/ir/winograd.h"

namespace graphrun {
namespace {

double count_of(const Graph& graph, ValueId value) { return static_cast<double>(graph.type(value).count()); }

double matmul_flops(const Dims& right, bool convolution, double results) {
  const Dim terms = convolution ? product(std::span(right).subspan(1)) : right.end()[-2];
  return 2 * results * static_cast<double>(terms.size());
}

/// The shape of weights in blocks does not give the number of terms, so it is taken from the left factor.
double block_flops(const Graph& graph, const Node& node, double results) {
  return 2 * results * static_cast<double>(graph.type(node.inputs[0]).dims.back().size());
}

bool multiplies_bytes(const Node& node) {
  const auto* fused = node.as<Fused>();
  const auto* product = fused != nullptr ? std::get_if<MatMul>(&fused->head) : node.as<MatMul>();
  return is_quantized(node.primitive) ||
         (product != nullptr && product->blocks && product->blocks->may_round_left);
}

void add_function(Work& work, Function function, DType dtype, double count) {
  work.simple_ops += count * info(function).cost;
  if (is_float(dtype) && info(function).rule != ResultRule::chosen) work.other_flops += count;
}

/// If the cluster has a head, the node's input `right` is that head's second operand.
void add_fused(Work& work, const Graph& graph, const Node& node, const Fused& fused, size_t right = 1) {
  const auto count = static_cast<double>(product(fused.space).size());
  if (fused.blocks() != nullptr) {
    work.matmul_flops += block_flops(graph, node, count);
  } else if (!std::holds_alternative<std::monostate>(fused.head)) {
    work.matmul_flops +=
        matmul_flops(graph.type(node.inputs[right]).dims, std::holds_alternative<Conv>(fused.head), count);
  }
  constexpr double lookup_cost = 8;
  for (const Step& step : fused.steps) {
    if (step.kind == Step::Kind::apply) add_function(work, step.function, step.dtype, count);
    if (step.kind == Step::Kind::lookup) work.simple_ops += count * lookup_cost;
  }
  if (fused.tail)
    add_function(work, function_of(fused.tail->combiner), graph.type(node.outputs.back()).dtype, count);
}

/// Winograd's method needs fewer multiplications than `work` counts, but has transforms and larger weights.
void count_as_winograd(const Graph& graph, const Node& node, Work& work) {
  constexpr double transforms = 1.35;
  const Conv* conv = node.is<Fused>() ? std::get_if<Conv>(&node.as<Fused>()->head) : nullptr;
  if (conv == nullptr || conv->winograd_tile == 0) return;
  const int tile = conv->winograd_tile;
  work.matmul_flops *= transforms * winograd_data_planes(tile) / (9 * tile * tile);
  work.bytes +=
      static_cast<double>(graph.type(node.inputs[1]).byte_size()) * (winograd_weight_planes(tile) / 9.0 - 1);
}

}  // namespace

Work work_of(const Graph& graph, const Node& node) {
  if (node.is<View>()) return {};
  Work work{.quantized = multiplies_bytes(node)};
  double largest_result = 0;
  for (const ValueId output : node.outputs) {
    work.bytes += static_cast<double>(graph.type(output).byte_size());
    largest_result = std::max(largest_result, count_of(graph, output));
  }
  const Fused* fused = cluster_input(node.primitive, 0).cluster;
  const bool gathers = node.is<Fused, NormalizeBlock>() && fused != nullptr &&
                       std::ranges::count(fused->steps, Step::Kind::gather, &Step::kind) > 0;
  for (const ValueId input : node.inputs) {
    // A repeated element is read from memory once, and a table only where it is indexed.
    double count = std::min(count_of(graph, input), count_of(graph, view_source(graph, input)));
    if (gathers) count = std::min(count, static_cast<double>(product(fused->space).size()));
    work.bytes += count * static_cast<double>(size_of(graph.type(input).dtype));
  }
  const double first = node.inputs.empty() ? 0 : count_of(graph, node.inputs[0]);
  const auto per_element = [&](double elements, double flops, double ops) {
    work.other_flops += elements * flops;
    work.simple_ops += elements * ops;
  };
  const auto add_softmax = [&](double elements) { per_element(elements, 5, 18); };
  for (const PlacedPart& part : parts_of(node.primitive))
    add_fused(work, graph, node, *part.cluster, part.offset + 1);
  match(
      node.primitive, [&](const Fused& cluster) { add_fused(work, graph, node, cluster); },
      [&](const MatMul& product) {
        work.matmul_flops = product.blocks
                                ? block_flops(graph, node, largest_result)
                                : matmul_flops(graph.type(node.inputs[1]).dims, false, largest_result);
      },
      [&](const Conv&) {
        work.matmul_flops = matmul_flops(graph.type(node.inputs[1]).dims, true, largest_result);
      },
      [&](const Determinant&) {
        const auto side = static_cast<double>(graph.type(node.inputs[0]).dims.back().example());
        per_element(first, 2 * side / 3, side + 32);
      },
      [&](const Pool& pool) {
        per_element(largest_result * static_cast<double>(element_count(pool.size)), 1, 1);
      },
      [&](const RegionPool& pool) {
        // Unless it is given, the number of samples depends on the regions, and is often 2 along each axis.
        const auto samples = static_cast<double>(pool.samples > 0 ? pool.samples : 2);
        per_element(largest_result * 4 * samples * samples, 2, 1);
      },
      [&](const Attention& attention) {
        add_softmax(static_cast<double>(product(attention.scores.cluster->space).size()));
      },
      [&](const Softmax&) { add_softmax(first); }, [&](const Normalize&) { per_element(first, 7, 8); },
      [&](const NormalizeBlock&) { per_element(largest_result, 7, 8); },
      [&](const ArgReduce&) { per_element(first, 1, 4); }, [&](const Prefix&) { per_element(first, 1, 12); },
      [&](const Sort&) { per_element(first, 0, 64 * std::log2(first + 2)); },
      [&](const CustomCall& call) { per_element(static_cast<double>(call.flops.example()), 1, 1); },
      [&](const Random&) { per_element(largest_result, 0, 160); }, [](const auto&) {});
  return work;
}

std::string_view product_type_of(const Graph& graph, const Node& node) {
  if (multiplies_bytes(node)) return name_of(DType::int8);
  const auto* fused = node.as<Fused>();
  const bool multiplies =
      fused != nullptr ? head_inputs(*fused) > 0 : node.is<MatMul, Conv, Attention, DepthwiseBlock>();
  return multiplies ? name_of(graph.type(node.inputs[0]).dtype) : std::string_view();
}

bool has_kernel(const Graph& graph, const Node& node) {
  if (node.is<Input, Constant, View, Read, If, Loop, Send, Recv>()) return false;
  if (const auto* write = node.as<Write>()) {
    const Layout& layout = graph.values[node.inputs[0]].layout;
    const Layout& base = layout.base ? graph.values[layout.base].layout : layout;
    const bool in_place = base.variable == write->variable &&
                          layout.offset == write->first - base.variable_offset &&
                          is_row_major(graph.values[node.inputs[0]]);
    return !in_place && graph.type(node.inputs[0]).example_count() > 0;
  }
  // A Concat that appends to a carried value finds all its inputs in place.
  if (const ValueId base = node.is<Concat>() ? graph.values[node.outputs[0]].layout.base : ValueId())
    if (base != node.outputs[0]) return false;
  return node.is<Delay>() || std::ranges::any_of(node.outputs, [&](ValueId value) {
           return graph.type(value).example_count() > 0;
         });
}

bool can_split(const Node& node) {
  const auto* call = node.as<CustomCall>();
  return call != nullptr ? call->splits : !node.is<Delay>();
}

double estimate_us(const Graph& graph, const Node& node, const Rates& rates) {
  if (const auto* delay = node.as<Delay>()) return delay->microseconds;
  constexpr double product_call_us = 0.3;
  Work work = work_of(graph, node);
  count_as_winograd(graph, node, work);
  const double product_rate = rates.matmul_flops_per_us * (work.quantized ? rates.quantized_speedup : 1);
  const double computing = work.matmul_flops / product_rate + work.simple_ops / rates.simple_ops_per_us;
  return rates.launch_us + (work.matmul_flops > 0 ? product_call_us : 0) +
         std::max(computing, work.bytes / rates.bytes_per_us);
}

Timing estimate_time(const Graph& graph, const Node& node, const Rates& rates) {
  // The fixed cost covers opening a parallel-for and fetching operands from other cores' caches.
  constexpr double fork_us = 2;
  constexpr double unshared = 0.03;
  const double alone = estimate_us(graph, node, rates);
  if (!can_split(node)) return Timing::fixed(alone);
  return {alone, fork_us + unshared * alone, (1 - unshared) * alone};
}

Timing CostTable::time_of(const Graph& graph, const Node& node, const DeviceSpec& device) const {
  const std::optional<Timing> time = measured ? measured->time_of(graph, node, device) : std::nullopt;
  if (time) return *time;
  if (!core_rates || (device.asynchronous && !device.simulated))
    return estimate_time(graph, node, device.rates);
  Rates rates = *core_rates;
  rates.launch_us = device.rates.launch_us;
  return estimate_time(graph, node, rates);
}

double CostTable::expensive_us() const {
  constexpr double nominal_handoff_us = 0.5;
  constexpr double worthwhile = 10;
  // The bounds keep one noisy measurement from upsetting the plan.
  return std::clamp(worthwhile * handoff_us.value_or(nominal_handoff_us), 2.0, 20.0);
}

}  // namespace graphrun
