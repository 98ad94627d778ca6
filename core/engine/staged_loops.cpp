// Loops whose shapes change from trip to trip, or that hold containers. The host runs them, with a plan for
// each set of shapes.
#include <algorithm>
#include <array>
#include <utility>

#include "core/engine/stages.h"
#include "core/ir/evaluate.h"
#include "core/model/structural.h"

namespace graphrun {
namespace {

const Tensor& as_tensor(const Datum& datum, std::string_view what) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr) refuse("{} must be a tensor", what);
  return *tensor;
}

bool is_true(const Datum& datum, std::string_view what) {
  const Tensor& flag = as_tensor(datum, what);
  if (flag.dtype() != DType::boolean || flag.count() != 1)
    refuse("{} must be one bool, not {}", what, describe(flag));
  return flag.integer_at(0) != 0;
}

/// The shape of `count` rows in a Loop's or a Scan's stacked result number `index`, and the axis that they
/// add.
std::pair<Shape, int> stacked_shape(const ModelNode& node, size_t index, Shape row, int64_t count) {
  const int axis = scan_axis(node, "scan_output_axes", index, static_cast<int>(row.size()) + 1);
  row.insert(row.begin() + axis, count);
  return {row, axis};
}

Tensor stack(const ModelNode& node, size_t index, const std::vector<Datum>& trips) {
  std::vector<Tensor> rows;
  for (const Datum& row : trips) rows.push_back(as_tensor(row, "a scan output"));
  if (scan_setting(node, "scan_output_directions", index) != 0) std::ranges::reverse(rows);
  const Shape first = rows[0].shape();
  const auto [shape, axis] = stacked_shape(node, index, first, 1);
  for (Tensor& row : rows) {
    if (row.shape() != first)
      refuse("scan output {} changes shape, from {} to {}", index, to_string(first), to_string(row.shape()));
    row = row.reshaped(shape);
  }
  return evaluate(Concat{axis}, rows)[0];
}

/// What trip `trip` of a Scan takes from its sequence number `index`; zeros if there is no such trip.
Tensor slice(const ModelNode& node, size_t index, const Tensor& sequence, int64_t trip) {
  const int axis = scan_axis(node, "scan_input_axes", index, sequence.rank());
  Shape shape = sequence.shape();
  const int64_t trips = shape[axis];
  shape.erase(shape.begin() + axis);
  if (trip >= trips) return Tensor::filled(sequence.dtype(), shape, 0);
  const bool reverse = scan_setting(node, "scan_input_directions", index) != 0;
  return evaluate(Gather{axis},
                  std::array{sequence, Tensor::of<int64_t>({}, {reverse ? trips - 1 - trip : trip})})[0];
}

}  // namespace

Stages::Values Stages::Values::for_region(const Region& region, const Data& arguments, const Values& outer) {
  Values values{.outer = &outer};
  for (size_t k = 0; k < arguments.size(); ++k) values.own[{region.parameters[k]}] = arguments[k];
  return values;
}

StageRequest Stages::request_for(const Region& region) const {
  static const Progress none;
  return {workload_.outline, workload_.origins, region, none, region.results, {}, {}, {}, workload_.seed};
}

Stages::Data Stages::run_region(const Region& region, const Data& arguments, const Values& outer) {
  Values values = Values::for_region(region, arguments, outer);
  const StageRequest request = request_for(region);
  run_from(&find_or_plan(regions_[&region], request, values), request, values);
  Data results;
  for (const Use use : region.results) results.push_back(find_datum(values, use));
  return results;
}

/// The type of a result of the body's first trip, where planning alone can tell it; else a float32 scalar.
Type Stages::planned_type(const Region& body, Use result, const Values& values) {
  try {
    const ReadyStage& ready = find_or_plan(regions_[&body], request_for(body), values);
    const Graph& graph = ready.plan.program.graph;
    const auto made = std::ranges::find(ready.stage.results, result);
    return made != ready.stage.results.end() ? graph.type(graph.results[made - ready.stage.results.begin()])
                                             : type_of(values, result);
  } catch (const Error& error) {
    // A body that never ran may not suit these values, or may have shapes that only a run would give.
    if (error.fault() != Fault::bad_input) throw;
    return {DType::float32, {}};
  }
}

/// `rows` are those of the body's last results. `arguments` are what a further trip would take.
Stages::Data Stages::stack_all(OriginId id, const std::vector<Data>& rows, const Data& arguments,
                               const Values& outer) {
  const Item& loop = workload_.outline.items[id];
  const Region& body = loop.regions[0];
  Data stacks;
  within(place_of(workload_.outline, id), [&] {
    for (size_t k = 0; k < rows.size(); ++k) {
      if (!rows[k].empty()) {
        stacks.emplace_back(stack(*loop.node, k, rows[k]));
        continue;
      }
      const Use result = body.results[body.results.size() - rows.size() + k];
      const Type type = planned_type(body, result, Values::for_region(body, arguments, outer));
      stacks.emplace_back(Tensor(type.dtype, stacked_shape(*loop.node, k, type.shape(), 0).first));
    }
  });
  return stacks;
}

Stages::Data Stages::run_loop(OriginId id, Data inputs, const Values& outer) {
  const std::string_view op = workload_.outline.items[id].op;
  if (op == "While") return run_while(id, std::move(inputs), outer);
  if (op == "Loop") return run_counted_loop(id, std::move(inputs), outer);
  return op == "Scan" ? run_scan(id, std::move(inputs), outer) : run_sequence_map(id, inputs, outer);
}

Stages::Data Stages::run_while(OriginId id, Data current, const Values& outer) {
  const Item& loop = workload_.outline.items[id];
  const std::string what = place_of(workload_.outline, id) + ": the output of cond";
  while (is_true(run_region(loop.regions[1], current, outer)[0], what))
    current = run_region(loop.regions[0], current, outer);
  return current;
}

Stages::Data Stages::run_counted_loop(OriginId id, Data current, const Values& outer) {
  const Region& body = workload_.outline.items[id].regions[0];
  const std::string what = place_of(workload_.outline, id) + ": the first output of body";
  const Datum given_limit = std::exchange(current[0], Tensor::of<int64_t>({}, {0}));
  const auto* limit = std::get_if<Tensor>(&given_limit);
  const bool has_condition = std::holds_alternative<Tensor>(current[1]);
  const bool conditional = has_condition || limit == nullptr;
  if (!has_condition) current[1] = Tensor::of<bool>({}, {true});
  const size_t carried = current.size() - 1;  // With the condition.
  std::vector<Data> rows(body.results.size() - carried);
  for (int64_t trip = 0; limit == nullptr || trip < limit->integer_at(0); ++trip) {
    if (!is_true(current[1], what) && conditional) break;
    current[0] = Tensor::of<int64_t>({}, {trip});
    const Data results = run_region(body, current, outer);
    std::copy_n(results.begin(), carried, current.begin() + 1);
    for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(results[carried + k]);
  }
  Data results(current.begin() + 2, current.end());
  std::ranges::move(stack_all(id, rows, current, outer), std::back_inserter(results));
  return results;
}

Stages::Data Stages::run_scan(OriginId id, Data current, const Values& outer) {
  const ModelNode& node = *workload_.outline.items[id].node;
  const Region& body = workload_.outline.items[id].regions[0];
  const auto states = std::ssize(current) - scan_setting(node, "num_scan_inputs", 0);
  std::vector<Tensor> sequences;
  for (const Datum& input : std::span(current).subspan(states)) sequences.push_back(std::get<Tensor>(input));
  const int64_t trips = sequences[0].shape()[scan_axis(node, "scan_input_axes", 0, sequences[0].rank())];
  std::vector<Data> rows(body.results.size() - states);
  for (int64_t trip = 0;; ++trip) {
    for (size_t k = 0; k < sequences.size(); ++k) current[states + k] = slice(node, k, sequences[k], trip);
    if (trip == trips) break;
    const Data results = run_region(body, current, outer);
    std::copy_n(results.begin(), states, current.begin());
    for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(results[states + k]);
  }
  Data results(current.begin(), current.begin() + states);
  std::ranges::move(stack_all(id, rows, current, outer), std::back_inserter(results));
  return results;
}

/// Each trip takes one element of each input that is a sequence, and the other inputs whole.
Stages::Data Stages::run_sequence_map(OriginId id, const Data& inputs, const Values& outer) {
  const Region& body = workload_.outline.items[id].regions[0];
  const std::string place = place_of(workload_.outline, id);
  const std::string what = place + ": each output of body";
  const int64_t trips = std::get<Sequence<Tensor>>(inputs[0]).size();
  for (const Datum& input : inputs) {
    const auto* sequence = std::get_if<Sequence<Tensor>>(&input);
    if (sequence != nullptr && sequence->size() != trips)
      refuse("{}: its sequences differ in length: {} and {}", place, trips, sequence->size());
  }
  std::vector<Sequence<Tensor>> mapped(body.results.size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    Data arguments;
    for (const Datum& input : inputs) {
      const auto* sequence = std::get_if<Sequence<Tensor>>(&input);
      arguments.push_back(sequence != nullptr ? sequence->at(trip) : input);
    }
    const Data results = run_region(body, arguments, outer);
    for (size_t k = 0; k < mapped.size(); ++k) mapped[k] = mapped[k].with(as_tensor(results[k], what), trip);
  }
  return {mapped.begin(), mapped.end()};
}

}  // namespace graphrun
