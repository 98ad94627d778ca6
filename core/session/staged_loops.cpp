#include "core/session/staged_loops.h"

#include <algorithm>
#include <array>
#include <utility>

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

/// Returns the shape of `count` rows in a Loop's or a Scan's stacked result number `index`, and the axis that
/// they add.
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

/// Returns what trip `trip` of a Scan takes from its sequence number `index`, or zeros past the last trip.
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

class StagedLoop {
 public:
  StagedLoop(const Outline& outline, OriginId id, const HostValues& outer, const RegionRunner& runner)
      : loop_(outline.items[id]),
        body_(loop_.regions[0]),
        place_(place_of(outline, id)),
        outer_(outer),
        runner_(runner) {}

  Data run_while(Data current) const;
  Data run_counted(Data current) const;
  Data run_scan(Data current) const;
  Data run_sequence_map(const Data& inputs) const;

 private:
  Data run(const Region& region, const Data& arguments) const;
  Type row_type(Use result, const Data& arguments) const;
  Data stack_all(const std::vector<Data>& rows, const Data& arguments) const;

  const Item& loop_;
  const Region& body_;
  std::string place_;
  const HostValues& outer_;
  const RegionRunner& runner_;
};

Data StagedLoop::run(const Region& region, const Data& arguments) const {
  HostValues values(outer_, region, arguments);
  runner_.run(region, values);
  Data results;
  // The caller may refill its own tensor, and a later stage would not know to copy it to a GPU again.
  for (const Use use : region.results)
    results.push_back(values.is_given(use) ? Datum(values.tensor(use).clone()) : values.datum(use));
  return results;
}

/// Returns the type of a result of the body's first trip, or a float32 scalar if planning cannot tell it.
Type StagedLoop::row_type(Use result, const Data& arguments) const {
  try {
    return runner_.planned_type(body_, result, HostValues(outer_, body_, arguments));
  } catch (const Error& error) {
    // A body that never ran may not suit these values, or may have shapes that only a run would give.
    if (error.fault() != Fault::bad_input) throw;
    return {DType::float32, {}};
  }
}

/// `rows` are those of the body's last results. `arguments` are what a further trip would take.
Data StagedLoop::stack_all(const std::vector<Data>& rows, const Data& arguments) const {
  Data stacks;
  within(place_, [&] {
    for (size_t k = 0; k < rows.size(); ++k) {
      if (!rows[k].empty()) {
        stacks.emplace_back(stack(*loop_.node, k, rows[k]));
        continue;
      }
      const Use result = body_.results[body_.results.size() - rows.size() + k];
      const Type type = row_type(result, arguments);
      stacks.emplace_back(Tensor(type.dtype, stacked_shape(*loop_.node, k, type.shape(), 0).first));
    }
  });
  return stacks;
}

Data StagedLoop::run_while(Data current) const {
  const std::string what = place_ + ": the output of cond";
  while (is_true(run(loop_.regions[1], current)[0], what)) current = run(body_, current);
  return current;
}

Data StagedLoop::run_counted(Data current) const {
  const std::string what = place_ + ": the first output of body";
  const Datum given_limit = std::exchange(current[0], Tensor::of<int64_t>({}, {0}));
  const auto* limit = std::get_if<Tensor>(&given_limit);
  const bool has_condition = std::holds_alternative<Tensor>(current[1]);
  const bool conditional = has_condition || limit == nullptr;
  if (!has_condition) current[1] = Tensor::of<bool>({}, {true});
  const size_t carried = current.size() - 1;  // The count includes the condition.
  std::vector<Data> rows(body_.results.size() - carried);
  for (int64_t trip = 0; limit == nullptr || trip < limit->integer_at(0); ++trip) {
    if (!is_true(current[1], what) && conditional) break;
    current[0] = Tensor::of<int64_t>({}, {trip});
    const Data results = run(body_, current);
    std::copy_n(results.begin(), carried, current.begin() + 1);
    for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(results[carried + k]);
  }
  Data results(current.begin() + 2, current.end());
  std::ranges::move(stack_all(rows, current), std::back_inserter(results));
  return results;
}

Data StagedLoop::run_scan(Data current) const {
  const ModelNode& node = *loop_.node;
  const auto states = std::ssize(current) - scan_setting(node, "num_scan_inputs", 0);
  std::vector<Tensor> sequences;
  for (const Datum& input : std::span(current).subspan(states)) sequences.push_back(std::get<Tensor>(input));
  const int64_t trips = sequences[0].shape()[scan_axis(node, "scan_input_axes", 0, sequences[0].rank())];
  std::vector<Data> rows(body_.results.size() - states);
  for (int64_t trip = 0;; ++trip) {
    for (size_t k = 0; k < sequences.size(); ++k) current[states + k] = slice(node, k, sequences[k], trip);
    if (trip == trips) break;
    const Data results = run(body_, current);
    std::copy_n(results.begin(), states, current.begin());
    for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(results[states + k]);
  }
  Data results(current.begin(), current.begin() + states);
  std::ranges::move(stack_all(rows, current), std::back_inserter(results));
  return results;
}

/// Each trip takes one element of each input that is a sequence, and the other inputs whole.
Data StagedLoop::run_sequence_map(const Data& inputs) const {
  const std::string what = place_ + ": each output of body";
  const int64_t trips = std::get<Sequence<Tensor>>(inputs[0]).size();
  for (const Datum& input : inputs) {
    const auto* sequence = std::get_if<Sequence<Tensor>>(&input);
    if (sequence != nullptr && sequence->size() != trips)
      refuse("{}: its sequences differ in length: {} and {}", place_, trips, sequence->size());
  }
  std::vector<Sequence<Tensor>> mapped(body_.results.size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    Data arguments;
    for (const Datum& input : inputs) {
      const auto* sequence = std::get_if<Sequence<Tensor>>(&input);
      arguments.push_back(sequence != nullptr ? sequence->at(trip) : input);
    }
    const Data results = run(body_, arguments);
    for (size_t k = 0; k < mapped.size(); ++k) mapped[k] = mapped[k].with(as_tensor(results[k], what), trip);
  }
  return {mapped.begin(), mapped.end()};
}

}  // namespace

Data run_staged_loop(const Outline& outline, OriginId loop, Data inputs, const HostValues& outer,
                     const RegionRunner& runner) {
  const StagedLoop staged(outline, loop, outer, runner);
  const std::string_view op = outline.items[loop].op;
  if (op == "While") return staged.run_while(std::move(inputs));
  if (op == "Loop") return staged.run_counted(std::move(inputs));
  return op == "Scan" ? staged.run_scan(std::move(inputs)) : staged.run_sequence_map(inputs);
}

}  // namespace graphrun
