// Operators that slide a window over the spatial axes of [N, C, ...]: convolution and pooling.
#include <algorithm>

#include "core/base/checked.h"
#include "core/ops/windows.h"

namespace graphrun::ops {
namespace {

Term convolution(const Call& call) {
  const Term weights = call.input(1);
  const Conv how{window_of(call, kernel_of(call, weights)), call.integer("group", 1)};
  return add_bias(emit(how, {call.input(0), weights}), call.optional_input(2));
}

/// Each channel is filtered by itself, and the state is the end of what came before.
Terms causal_convolution(const Call& call) {
  const Term x = call.input(0);
  const Term weights = call.input(1);
  require_rank(x, 3, "the input");
  const int64_t kernel = kernel_of(call, weights)[0];
  require_shape(weights, {x.dim(1), 1, kernel}, "the weights");
  const int64_t dilation = call.integer("dilation", 1);
  if (dilation < 1) refuse("dilation must be at least 1, not {}", dilation);
  const Dim history = Dim(kernel - 1) * dilation;
  const Dims state = {x.dim(0), x.dim(1), history};
  const Term past = call.optional_input(3).value_or(filled(call.builder(), x.dtype(), state, 0));
  require_shape(past, state, "past_state");
  const bool plain = call.choice("activation", {"none", "silu", "swish"}) == "none";
  if (same_size(x.dim(2), 0)) return {x, past};

  const Term all = concat({past, x}, 2);
  const Window window{.strides = {1}, .dilations = {dilation}, .pads_before = {0}, .pads_after = {0}};
  const Term y = add_bias(emit(Conv{window, x.dim(1).size()}, {all, weights}), call.optional_input(2));
  return {plain ? y : map(Function::silu, {y}), slice_axis(all, 2, x.dim(2), history)};
}

Pool pool_of(const Call& call, Pool::Kind kind) {
  const Term x = call.input(0);
  require_least_rank(x, 3, "the input");
  const Shape kernel = per_axis(call, "kernel_shape", x.rank() - 2, 1);
  // auto_pad fixes the result's size, whichever way it is rounded.
  const bool round_up = call.flag("ceil_mode") && auto_pad(call) == "NOTSET";
  return {kind, kernel, window_of(call, kernel), round_up};
}

/// Converts a row-major position in `image` to a column-major one.
Term column_major(Term position, const Dims& image) {
  Term result = mod(position, image.back());
  for (size_t k = image.size() - 1; k-- > 0;) {
    position = position / image[k + 1];
    result = result * image[k] + mod(position, image[k]);
  }
  return result;
}

/// Returns the pool that slides along spatial axis `k` only.
Pool along_one_axis(Pool pool, int k) {
  Window& window = pool.window;
  for (int other = 0; other < std::ssize(pool.size); ++other) {
    if (other == k) continue;
    pool.size[other] = window.strides[other] = window.dilations[other] = 1;
    window.pads_before[other] = window.pads_after[other] = 0;
  }
  return pool;
}

/// Returns the maxima, and where in the flattened input each first occurs in its window. The axes are pooled
/// one after another from the last, so the work follows the window's sides and not its area.
Terms maxima_with_positions(const Call& call, const Pool& pool) {
  Term x = call.input(0);
  Builder& builder = call.builder();
  const Dims image = x.dims(2, x.rank());
  const Dim area = product(image);
  const Term maxima = emit(pool, {x});
  if (same_size(area, 0)) refuse("the input {} is empty, so it has no indices", to_string(x.shape()));
  std::optional<Term>
      first;  // It counts only the axes that are done, and is `area` where no tap was on data.
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const int k = axis - 2;
    const Term largest = k == 0 ? maxima : emit(along_one_axis(pool, k), {x});
    const Dims taps = {pool.size[k], largest.dim(axis)};
    const Term at = positions_along(builder, taps, 1) * pool.window.strides[k] - pool.window.pads_before[k] +
                    positions_along(builder, taps, 0) * pool.window.dilations[k];
    const auto under_taps = [&](Term all) { return take(all, axis, clamp(at, 0, image[k] - 1)); };
    const Term offsets =
        where(is_inside(at, image[k]), at * product(call.input(0).dims(axis + 1, x.rank())), area);
    Term positions = align(offsets, axis, x.rank() + 1);
    if (first) positions = under_taps(*first) + positions;
    const Term values = under_taps(x);
    Term wins = equal(values, unsqueeze(largest, axis));
    if (is_float(x.dtype())) wins = wins | map(Function::is_nan, {values});
    first = min(squeeze(reduce(Combiner::min, where(wins, positions, area), {axis}), {axis}), area);
    x = largest;
  }
  const Term plane = align(reshape(iota(builder, x.dim(0) * x.dim(1)), x.dims(0, 2)), 0, x.rank());
  return {maxima,
          plane * area + (call.flag("storage_order") ? column_major(first.value(), image) : first.value())};
}

Terms max_pool(const Call& call) {
  const Pool pool = pool_of(call, Pool::Kind::max);
  return call.results_wanted() < 2 ? Terms{emit(pool, {call.input(0)})} : maxima_with_positions(call, pool);
}

/// Returns a Pool that divides by the size of a whole window, even where ceil_mode lets it overhang the pads.
Pool whole_window_average(const Call& call) {
  const Term x = call.input(0);
  Pool pool = pool_of(call, Pool::Kind::average_with_pads);
  if (!pool.round_up) return pool;
  const Shape shape = emit(pool, {x}).shape();
  for (int k = 0; k < x.rank() - 2; ++k) {
    const Dim end = Dim(shape[k + 2] - 1) * pool.window.strides[k] + extent_of(pool.window, pool.size, k);
    const int64_t needed = end.size() - pool.window.pads_before[k] - x.dim(k + 2).size();
    pool.window.pads_after[k] = std::max(pool.window.pads_after[k], needed);
  }
  return pool;
}

Term average_pool(const Call& call) {
  const bool with_pads = call.flag("count_include_pad");
  return emit(with_pads ? whole_window_average(call) : pool_of(call, Pool::Kind::average), {call.input(0)});
}

Term lp_pool(const Call& call) {
  const int64_t p = call.integer("p", 2);
  if (p < 1) refuse("p must be at least 1, not {}", p);
  const Term x = call.input(0);
  const Pool pool = whole_window_average(call);
  // The powers of float32 numbers may not fit that type where their norm does.
  const Term size = abs(p == 1 ? x : cast(x, DType::float64));
  const Term powers = p == 1 ? size : p == 2 ? size * size : map(Function::pow, {size, p});
  const Term total = emit(pool, {powers}) * element_count(pool.size);
  if (p == 1) return total;
  return cast(p == 2 ? sqrt(total) : map(Function::pow, {total, 1 / static_cast<double>(p)}), x.dtype());
}

/// LRN slides a window over the channels, so it is a Pool of the transposed input.
Term local_response_normalization(const Call& call) {
  const Term x = call.input(0);
  require_least_rank(x, 2, "the input");
  const int64_t size = call.integer("size");
  if (size < 1) refuse("size must be at least 1, not {}", size);
  if (x.type().empty()) return x;
  const Pool pool{
      Pool::Kind::average_with_pads,
      {size},
      {.strides = {1}, .dilations = {1}, .pads_before = {(size - 1) / 2}, .pads_after = {size / 2}}};
  const Term squares = swap_axes(merge_axes(x * x, 2, x.rank()), 1, 2);
  const Term mean_square = reshape(swap_axes(emit(pool, {squares}), 1, 2), x.dims());

  const double alpha = call.real("alpha", 1e-4F);
  const double beta = call.real("beta", 0.75);
  const double bias = call.real("bias", 1);
  const Term base = affine(mean_square, alpha, bias);
  // exp and log have vector forms and pow has none, but they need a positive base.
  return x * (bias > 0 && alpha >= 0 ? exp(log(base) * -beta) : map(Function::pow, {base, -beta}));
}

}  // namespace

Operators window_operators() {
  const AttributeRule kernel = required("kernel_shape");
  const AttributeRule ceil_mode = since(10, "ceil_mode");
  // clang-format off
  return {
      {"Conv", 1, float_types, {"X", "W", matching("B").optional()},
       {"kernel_shape", "strides", "pads", "auto_pad", "dilations", "group"}, convolution, Work::product},
      {"CausalConvWithState", 27, float_types,
       {"input", "weight", matching("bias").optional(), matching("past_state").optional()},
       {"activation", since(29, "dilation")}, causal_convolution, Work::product},
      {"MaxPool", 1, float_types | DType::int8 | DType::uint8, {"X"},
       {kernel, "strides", "pads", "auto_pad", since(10, "dilations"), ceil_mode, since(8, "storage_order")},
       max_pool, Work::widened},
      {"AveragePool", 7, float_types, {"X"},
       {kernel, "strides", "pads", "auto_pad", since(19, "dilations"), ceil_mode, "count_include_pad"},
       average_pool, Work::widened},
      {"LpPool", 2, float_types, {"X"},
       {kernel, "strides", "pads", "auto_pad", since(18, "dilations"), since(18, "ceil_mode"), "p"}, lp_pool,
       Work::widened},
      {"LRN", 1, float_types, {"X"}, {required("size"), "alpha", "beta", "bias"}, local_response_normalization,
       Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
