// Operators that read or write elements by position. The general gathers and scatters become one
// row-major index into flattened data.
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// Returns the row-major position of `coordinates` among the leading axes of `data`.
Term flat_index(Term data, const Terms& coordinates) {
  Term index = coordinates[0];
  for (int axis = 1; axis < std::ssize(coordinates); ++axis)
    index = index * data.dim(axis) + coordinates[axis];
  return index;
}

/// The rows that an operator addresses. Each index names one row of the data, once the data's first `axes`
/// axes are merged.
struct Rows {
  Term index;
  int axes;
};

/// Returns the rows of a GatherElements or a ScatterElements. They are single elements, unless the indices
/// were expanded along the last axes, as exporters do to address whole rows.
Rows element_rows(const Call& call) {
  const Term data = call.input(0);
  Term index = call.input(1);
  const int indexed = call.axis(data.rank());
  require_rank(index, data.rank(), "the indices");
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (axis != indexed && index.dim(axis) > data.dim(axis)) {
      refuse("the indices {} are larger than the data {} along axis {}", to_string(index.shape()),
             to_string(data.shape()), axis);
    }
  }
  const Graph& graph = call.builder().graph();
  const Node& maker = graph.producer(index.id());
  int axes = data.rank();
  if (maker.is<View>() && std::holds_alternative<Broadcast>(maker.as<View>()->how) && !index.type().empty()) {
    const Dims given = graph.type(maker.inputs[0]).dims;
    const Dims source = join(Dims(index.rank() - given.size(), 1), given);
    while (axes > indexed + 1 && source[axes - 1] == 1 && coincide(index.dim(axes - 1), data.dim(axes - 1)))
      --axes;
    while (index.rank() > axes) index = pick(index, axes, 0);
  }
  Terms coordinates;
  for (int axis = 0; axis < axes; ++axis) {
    coordinates.push_back(axis == indexed ? checked_index(index, data.dim(axis))
                                          : positions_along(call.builder(), index.dims(), axis));
  }
  return {flat_index(data, coordinates), axes};
}

Rows tuple_rows(Term data, Term tuples, int64_t batch_axes) {
  require_least_rank(tuples, 1, "the indices");
  const int last = tuples.rank() - 1;
  const int64_t length = tuples.dim(last).size();
  if (batch_axes < 0 || batch_axes > last || batch_axes + length > data.rank()) {
    refuse("the indices {} do not fit the data {} with {} batch axes", to_string(tuples.shape()),
           to_string(data.shape()), batch_axes);
  }
  const auto batch = static_cast<int>(batch_axes);
  const Dims dims = tuples.dims(0, last);
  if (!coincide(tuples.dims(0, batch), data.dims(0, batch))) {
    refuse("the indices {} and the data {} differ in a batch axis", to_string(tuples.shape()),
           to_string(data.shape()));
  }
  Terms coordinates;
  for (int axis = 0; axis < batch; ++axis) coordinates.push_back(positions_along(data.builder(), dims, axis));
  for (int k = 0; k < length; ++k) {
    coordinates.push_back(checked_index(reshape(slice_axis(tuples, last, k, 1), dims), data.dim(batch + k)));
  }
  if (coordinates.empty()) return {filled(data.builder(), DType::int64, dims, 0), 0};
  return {broadcast(flat_index(data, coordinates), dims), static_cast<int>(coordinates.size())};
}

std::string_view scatter_reduction(const Call& call) {
  if (call.opset() < 29) return call.choice("reduction", {"none", "add", "mul", "max", "min"});
  return call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

std::optional<Combiner> scatter_combiner(std::string_view how, DType dtype) {
  const bool logical = dtype == DType::boolean;
  if (how == "none") return std::nullopt;
  if (how == "add") return logical ? Combiner::max : Combiner::sum;
  if (how == "mul") return logical ? Combiner::min : Combiner::product;
  return how == "max" ? Combiner::max : Combiner::min;
}

/// Returns the mean of each row of `data` and the updates for it, in a 64-bit type. Integers round down.
Term scatter_mean(Term data, Term rows, Term updates) {
  if (data.dtype() == DType::boolean)
    refuse("the reduction \"mean\" does not take bool; convert it with Cast");
  const DType wide = is_float(data.dtype())          ? DType::float64
                     : data.dtype() == DType::uint64 ? DType::uint64
                                                     : DType::int64;
  const auto total = [&](Term first, Term more) { return emit(Scatter{Combiner::sum}, {first, rows, more}); };
  const auto ones = [&](Term like) { return filled(like.builder(), wide, {like.dim(0), 1}, 1); };
  const Term count = total(ones(data), ones(updates));
  data = cast(data, wide);
  updates = cast(updates, wide);
  if (is_float(wide)) return total(data, updates) / count;

  // The sum could overflow, so quotients and remainders are summed separately.
  const Term update_count = take(count, 0, rows);
  const auto total_of = [&](Function part) {
    return total(map(part, {data, count}), map(part, {updates, update_count}));
  };
  const Term quotients = total_of(Function::div);
  const Term remainders = total_of(Function::rem);
  return quotients + (remainders - mod(remainders, count)) / count;
}

Term scatter_rows(const Call& call, const Rows& rows) {
  const Term data = call.input(0);
  const Dims row = data.dims(rows.axes, data.rank());
  require_shape(call.input(2), join(rows.index.dims(), row), "the updates");
  const std::string_view how = scatter_reduction(call);
  const auto as_rows = [&](Term x, Dim count) {
    return reshape(how == "none" ? x : widen(x), {count, product(row)});
  };
  const Term before = as_rows(data, product(data.dims(0, rows.axes)));
  const Term index = reshape(rows.index, {product(rows.index.dims())});
  const Term updates = as_rows(call.input(2), index.dim(0));
  const Term after = how == "mean"
                         ? scatter_mean(before, index, updates)
                         : emit(Scatter{scatter_combiner(how, data.dtype())}, {before, index, updates});
  return cast(reshape(after, data.dims()), data.dtype());
}

/// A transposed constant matrix, such as an embedding that is tied to the last layer, is read where it lies.
/// Otherwise each step would copy all of it.
Term gather(const Call& call) {
  const Term data = call.input(0);
  const Term indices = call.input(1);
  const int axis = call.axis(data.rank());
  const Graph& graph = call.builder().graph();
  const Node& maker = graph.producer(data.id());
  const auto* order = maker.is<View>() ? std::get_if<Transpose>(&maker.as<View>()->how) : nullptr;
  if (order == nullptr || order->permutation != Axes{1, 0} || !maker.after.empty() ||
      !graph.producer(maker.inputs[0]).is<Constant>()) {
    return take(data, axis, indices);
  }
  const Term taken = take({call.builder(), maker.inputs[0]}, 1 - axis, indices);
  return axis == 0 ? move_axis(taken, 0, indices.rank()) : move_axis(taken, indices.rank(), 0);
}

Term gather_rows(Term data, const Rows& rows) { return take(merge_axes(data, 0, rows.axes), 0, rows.index); }

Term gather_elements(const Call& call) { return gather_rows(call.input(0), element_rows(call)); }

Term gather_tuples(const Call& call) {
  return gather_rows(call.input(0), tuple_rows(call.input(0), call.input(1), call.integer("batch_dims")));
}

Term scatter_elements(const Call& call) { return scatter_rows(call, element_rows(call)); }

Term scatter_tuples(const Call& call) {
  return scatter_rows(call, tuple_rows(call.input(0), call.input(1), 0));
}

/// Writes each sequence of the update into a cache, from that sequence's own position on.
Term scatter_into_cache(const Call& call) {
  const Term cache = call.input(0);
  const Term update = call.input(1);
  const int axis = call.axis(cache.rank(), -2);
  if (axis == 0) refuse("axis 0 is the batch, so it cannot be the sequence");
  require_rank(update, cache.rank(), "the update");
  require_shape(update,
                join(join(cache.dims(0, axis), {update.dim(axis)}), cache.dims(axis + 1, cache.rank())),
                "the update");
  const Dim capacity = cache.dim(axis);
  if (update.dim(axis) > capacity)
    refuse("the update {} is longer than the cache {}", to_string(update.shape()), to_string(cache.shape()));

  Term position = broadcast(iota(call.builder(), update.dim(axis)), {cache.dim(0), update.dim(axis)});
  if (const std::optional<Term> starts = call.optional_input(2)) {
    require_shape(*starts, {cache.dim(0)}, "write_indices");
    position = position + unsqueeze(cast(*starts, DType::int64), 1);
  }
  const bool circular = call.choice("mode", {"linear", "circular"}) == "circular";
  position = circular ? mod(position, capacity) : checked_index(position, capacity);
  const Dims lines = {cache.dim(0), product(cache.dims(1, axis)), 1};
  const Term first_rows = reshape(iota(call.builder(), product(lines)) * capacity, lines);
  const Term rows = merge_axes(first_rows + unsqueeze(position, 1), 0, 3);
  const Dim width = product(cache.dims(axis + 1, cache.rank()));
  const Term before = reshape(cache, {product(lines) * capacity, width});
  return reshape(emit(Scatter{}, {before, rows, reshape(update, {rows.dim(0), width})}), cache.dims());
}

/// Reverses the start of each sequence, and leaves its padding.
Term reverse_sequences(const Call& call) {
  const Term x = call.input(0);
  require_least_rank(x, 2, "the input");
  const int time_axis = resolve_axis(call.integer("time_axis", 0), 2);
  const int batch_axis = resolve_axis(call.integer("batch_axis", 1), 2);
  if (time_axis == batch_axis) refuse("time_axis and batch_axis are both {}", time_axis);
  require_shape(call.input(1), {x.dim(batch_axis)}, "sequence_lens");
  const Term lengths = align(checked_index(call.input(1), x.dim(time_axis) + 1), batch_axis, 2);
  Terms coordinates = {positions_along(call.builder(), x.dims(0, 2), 0),
                       positions_along(call.builder(), x.dims(0, 2), 1)};
  Term& time = coordinates[time_axis];
  time = where(less(time, lengths), lengths - 1 - time, time);
  return take(merge_axes(x, 0, 2), 0, flat_index(x, coordinates));
}

/// Returns the column at which each row of the matrix meets diagonal `k`, and each column's own number. That
/// leaves one comparison for each element.
std::pair<Term, Term> diagonal_and_column(const Dims& matrix, Term k) {
  const DType narrow = matrix[0] + matrix[1] <= INT32_MAX ? DType::int32 : DType::int64;
  const Term diagonal = positions_along(k.builder(), matrix, 0) + clamp(k, 0 - matrix[0], matrix[1]);
  return {cast(diagonal, narrow), cast(positions_along(k.builder(), matrix, 1), narrow)};
}

Term triangle(const Call& call) {
  const Term x = call.input(0);
  require_least_rank(x, 2, "the input");
  const std::optional<Term> given = call.optional_input(1);
  const Term k = given ? cast(as_scalar(*given, "k"), DType::int64) : constant(call.builder(), {0}, {});
  const auto [diagonal, column] = diagonal_and_column(x.dims(x.rank() - 2, x.rank()), k);
  return where(call.flag("upper", true) ? less_equal(diagonal, column) : less_equal(column, diagonal), x, 0);
}

Term eye_like(const Call& call) {
  const Term x = call.input(0);
  require_rank(x, 2, "the input");
  const auto [diagonal, column] =
      diagonal_and_column(x.dims(), constant(call.builder(), {call.integer("k")}, {}));
  return cast(equal(diagonal, column), call.dtype("dtype", x.dtype()));
}

Term one_hot(const Call& call) {
  Term index = cast(call.input(0), DType::int64);
  const Dim depth = call.single("depth");
  const Term values = call.input(2);
  require_shape(values, {2}, "the values");
  if (call.opset() >= 11) index = where(less(index, 0), index + depth, index);

  const int rank = index.rank() + 1;
  const int axis = call.axis(rank, -1);
  const Term spaced = reshape(index, join(join(index.dims(0, axis), {1}), index.dims(axis, rank - 1)));
  const Term hot = equal(spaced, align(iota(call.builder(), depth), axis, rank));
  return where(hot, slice_axis(values, 0, 1, 1), slice_axis(values, 0, 0, 1));
}

}  // namespace

Operators indexing_operators() {
  const InputRule index = indices("indices");
  // clang-format off
  return {
      {"Gather", 1, stored_types, {"data", index}, {"axis"}, gather},
      {"GatherElements", 11, all_types, {"data", index}, {"axis"}, gather_elements},
      {"GatherND", 11, all_types, {"data", index}, {since(12, "batch_dims")}, gather_tuples},
      {"ScatterElements", 11, all_types, {"data", index, "updates"}, {"axis", since(16, "reduction")},
       scatter_elements},
      {"ScatterND", 11, all_types, {"data", index, "updates"}, {since(16, "reduction")}, scatter_tuples},
      {"Scatter", 9, all_types, {"data", index, "updates"}, {"axis"}, scatter_elements},
      {"TensorScatter", 24, all_types, {"past_cache", "update", indices("write_indices").optional()},
       {"axis", "mode"}, scatter_into_cache},
      {"ReverseSequence", 10, all_types, {"input", indices("sequence_lens")}, {"time_axis", "batch_axis"},
       reverse_sequences},
      {"Trilu", 14, all_types, {"input", indices("k").optional()}, {"upper"}, triangle},
      {"EyeLike", 9, all_types, {"input"}, {"dtype", "k"}, eye_like},
      {"OneHot", 9, all_types, {typed("indices", number_types), typed("depth", number_types), "values"},
       {"axis"}, one_hot},
  };
  // clang-format on
}

}  // namespace graphrun::ops
