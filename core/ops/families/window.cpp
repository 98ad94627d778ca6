// Operators that slide a window over the spatial axes of [N, C, ...]: convolution and pooling.
#include <algorithm>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

/// An attribute of `count` numbers, none below `least`, which is also what they are by default.
Shape per_axis(const Call& call, std::string_view name, size_t count, int64_t least) {
  Shape values = call.integers(name).value_or(Shape(count, least));
  if (values.size() != count || std::ranges::any_of(values, [&](int64_t value) { return value < least; })) {
    refuse("for the input {}, {} must be {} of at least {}, not {}", to_string(call.input(0).shape()),
           quote(name), count_of(static_cast<int64_t>(count), "number"), least, to_string(values));
  }
  return values;
}

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// The padding that gives one window for each stride that starts inside the axis.
int64_t same_padding(int64_t size, int64_t kernel, int64_t stride, int64_t dilation) {
  const int64_t last_start = (ceil_div(size, stride) - 1) * stride;
  return std::max<int64_t>(checked_add(checked_mul(kernel - 1, dilation), last_start - size + 1), 0);
}

Window window_of(const Call& call, const Shape& kernel) {
  const auto axes = std::ssize(kernel);
  const Shape pads = per_axis(call, "pads", 2 * axes, 0);
  Window window{.strides = per_axis(call, "strides", axes, 1),
                .dilations = per_axis(call, "dilations", axes, 1),
                .pads_before = {pads.begin(), pads.begin() + axes},
                .pads_after = {pads.begin() + axes, pads.end()}};
  const std::string_view mode = auto_pad(call);
  if (mode == "NOTSET") return window;

  for (int k = 0; k < axes; ++k) {
    const int64_t size = call.input(0).dim(2 + k).size;
    const int64_t total =
        mode == "VALID" ? 0 : same_padding(size, kernel[k], window.strides[k], window.dilations[k]);
    window.pads_before[k] = mode == "SAME_LOWER" ? total - (total / 2) : total / 2;
    window.pads_after[k] = total - window.pads_before[k];
  }
  return window;
}

Term convolution(const Call& call) {
  const Term x = call.input(0);
  const Term weights = call.input(1);
  require_least_rank(x, 3, "the input");
  require_rank(weights, x.rank(), "the weights");
  const Shape kernel = sizes(weights.dims(2, x.rank()));
  if (const Shape stated = call.integers("kernel_shape").value_or(kernel); stated != kernel) {
    refuse("kernel_shape is {}, but the weights are {}", to_string(stated), to_string(weights.shape()));
  }
  const Term result = emit(Conv{window_of(call, kernel), call.integer("group", 1)}, {x, weights});
  const std::optional<Term> bias = call.optional_input(2);
  if (!bias) return result;
  require_shape(*bias, {weights.dim(0)}, "the bias");
  return result + align(*bias, 1, x.rank());
}

Term pool(const Call& call, Pool::Kind kind) {
  const Term x = call.input(0);
  require_least_rank(x, 3, "the input");
  const Shape kernel = per_axis(call, "kernel_shape", x.rank() - 2, 1);
  // auto_pad fixes the result's size, whichever way it is rounded.
  const bool round_up = call.flag("ceil_mode") && auto_pad(call) == "NOTSET";
  return emit(Pool{kind, kernel, window_of(call, kernel), round_up}, {x});
}

Term max_pool(const Call& call) {
  if (call.results_wanted() > 1) refuse("the second result, the indices, is not supported");
  return pool(call, Pool::Kind::max);
}

Term average_pool(const Call& call) {
  return pool(call, call.flag("count_include_pad") ? Pool::Kind::average_with_pads : Pool::Kind::average);
}

}  // namespace

Operators window_operators() {
  const AttributeRule kernel = required("kernel_shape");
  const AttributeRule ceil_mode = since(10, "ceil_mode");
  // clang-format off
  return {
      {"Conv", 1, float_types, {"X", "W", matching("B").optional()},
       {"kernel_shape", "strides", "pads", "auto_pad", "dilations", "group"}, convolution, Work::product},
      {"MaxPool", 1, float_types | DType::int8 | DType::uint8, {"X"},
       {kernel, "strides", "pads", "auto_pad", since(10, "dilations"), ceil_mode, since(8, "storage_order")},
       max_pool, Work::widened},
      {"AveragePool", 7, float_types, {"X"},
       {kernel, "strides", "pads", "auto_pad", since(19, "dilations"), ceil_mode, "count_include_pad"},
       average_pool, Work::widened},
  };
  // clang-format on
}

}  // namespace graphrun::ops
