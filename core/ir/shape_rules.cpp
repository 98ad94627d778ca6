#include "core/ir/shape_rules.h"

#include <algorithm>
#include <numeric>

#include "core/base/checked.h"
#include "core/base/overloaded.h"
#include "core/base/text.h"
#include "core/ir/clusters.h"

namespace graphrun {
namespace {

using Inputs = std::span<const Type* const>;
using Types = std::vector<Type>;

constexpr DTypes real_types = DTypes(DType::float32) | DType::float64;
constexpr DTypes arithmetic_types = integer_types | real_types;

std::string shown(const Dims& dims) { return to_string(examples(dims)); }

void require_count(Inputs in, size_t count) {
  if (in.size() != count)
    refuse("needs {}, not {}", count_of(static_cast<int64_t>(count), "input"), in.size());
}

void require_type(DType dtype, DTypes allowed) {
  if (!allowed.contains(dtype)) refuse("takes {}, not {}", to_string(allowed), name_of(dtype));
}

void require_same_type(DType a, DType b) {
  if (a != b) refuse("the inputs must have one type, not {} and {}; use Cast", name_of(a), name_of(b));
}

void require_rank(const Type& type, int least) {
  if (type.rank() < least) refuse("needs at least {}, not {}", count_of(least, "dimension"), to_string(type));
}

void require_axis(const Type& type, int axis) {
  if (axis < 0 || axis >= type.rank()) refuse("{} has no axis {}", to_string(type), axis);
}

void require_one_per_axis(const Type& type, size_t count, std::string_view what) {
  if (count != type.dims.size()) refuse("{} needs {} {}, not {}", to_string(type), type.rank(), what, count);
}

const Type& only_input(Inputs in, DTypes allowed = stored_types) {
  require_count(in, 1);
  require_type(in[0]->dtype, allowed);
  return *in[0];
}

DTypes types_for(Combiner combiner) {
  const bool orders = combiner == Combiner::max || combiner == Combiner::min;
  return orders ? arithmetic_types | DType::boolean : arithmetic_types;
}

/// Chooses the result's dimension from two of the same size, preferring a static one.
Dim agreed(Dim first, Dim other) { return first.symbolic() && !other.symbolic() ? other : first; }

// ---- Views.

Dims viewed(const Reshape& reshape, const Type& x) {
  const int64_t count = element_count(examples(reshape.dims));
  if (!coincide(product(reshape.dims), product(x.dims))) {
    refuse("cannot reshape {} to {}: {} elements are not {}", shown(x.dims), shown(reshape.dims), x.count(),
           count);
  }
  return reshape.dims;
}

Dims viewed(const Transpose& transpose, const Type& x) {
  const Axes& order = transpose.permutation;
  Axes all(x.dims.size());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(order, all)) {
    refuse("{} is not an order of the axes of {}", to_string(Shape(order.begin(), order.end())),
           shown(x.dims));
  }
  Dims dims;
  for (const int axis : order) dims.push_back(x.dims[axis]);
  return dims;
}

Dims viewed(const Slice& slice, const Type& x) {
  require_one_per_axis(x, slice.starts.size(), "starts");
  require_one_per_axis(x, slice.steps.size(), "steps");
  require_one_per_axis(x, slice.dims.size(), "sizes");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (slice.dims[axis] <= 0) continue;
    const Dim first = slice.starts[axis];
    const Dim last = first + (slice.dims[axis] - 1) * slice.steps[axis];
    const bool forwards = slice.steps[axis] > 0;
    if ((forwards ? first : last) < 0 || (forwards ? last : first) >= x.dims[axis]) {
      refuse("the slice from {} to {} lies outside axis {} of {}", first.example(), last.example(), axis,
             shown(x.dims));
    }
  }
  return slice.dims;
}

Dims viewed(const Broadcast& broadcast, const Type& x) {
  const auto fits = [](Dim from, Dim to) { return from == 1 || coincide(from, to) || coincide(from, 1); };
  if (x.dims.size() > broadcast.dims.size() ||
      !std::equal(x.dims.rbegin(), x.dims.rend(), broadcast.dims.rbegin(), fits)) {
    refuse("cannot broadcast {} to {}", shown(x.dims), shown(broadcast.dims));
  }
  return broadcast.dims;
}

// ---- Windows.

void check_window(const Window& window, const Type& x, const Shape& size) {
  const auto check = [&](const Shape& values, std::string_view what, int64_t least) {
    if (std::ssize(values) != x.rank() - 2) {
      refuse("the {} {} must have one entry for each of the {} spatial axes of {}", what, to_string(values),
             x.rank() - 2, shown(x.dims));
    }
    if (std::ranges::min(values) < least)
      refuse("the {} {} must be at least {}", what, to_string(values), least);
  };
  check(size, "kernel sizes", 1);
  check(window.strides, "strides", 1);
  check(window.dilations, "dilations", 1);
  check(window.pads_before, "pads", 0);
  check(window.pads_after, "pads", 0);
}

/// Counts the windows of a pool that rounds up. The numbers are the reach, the stride, and the length with
/// its leading pad.
int64_t windows_rounded_up(std::span<const int64_t> given) {
  const int64_t whole = given[0] / given[1];
  const bool overhangs = given[0] > 0 && given[0] % given[1] != 0;
  return whole + (overhangs && whole * given[1] < given[2] ? 1 : 0);
}

/// Returns the shape of the result of sliding a window of `size` over `x`.
Dims slid(const Window& window, const Type& x, const Shape& size, bool round_up) {
  check_window(window, x, size);
  Dims dims = x.dims;
  for (size_t k = 0; k < size.size(); ++k) {
    Dim& dim = dims[k + 2];
    const int64_t stride = window.strides[k];
    const int64_t pads = checked_add(window.pads_before[k], window.pads_after[k]);
    const int64_t extent = checked_add(checked_mul(size[k] - 1, window.dilations[k]), 1);
    const int64_t padded = checked_add(dim.example(), pads);
    const Dim reach = dim + checked_add(pads - extent, stride);
    dim = round_up && stride > 1
              ? Dim::computed("windows", windows_rounded_up, Dims{reach, stride, dim + window.pads_before[k]})
              : reach / stride;
    if (dim <= 0) {
      refuse("a window of {} does not fit in axis {} of {}, which is {} long with its padding", extent, k + 2,
             shown(x.dims), padded);
    }
  }
  return dims;
}

// ---- One rule for each primitive.

Type rule(const Input& input, Inputs in) {
  require_count(in, 0);
  return input.type;
}

Type rule(const Constant& constant, Inputs in) {
  require_count(in, 0);
  return {constant.value.dtype(), static_dims(constant.value.shape())};
}

Type rule(const View& view, Inputs in) {
  const Type& x = only_input(in);
  return {x.dtype, std::visit([&](const auto& how) { return viewed(how, x); }, view.how)};
}

Type rule(const Map& map, Inputs in) {
  const FunctionInfo& function = info(map.function);
  require_count(in, function.arity);
  const bool selects = function.rule == ResultRule::second;
  if (selects && in[0]->dtype != DType::boolean) {
    refuse("the condition must be bool, not {}", name_of(in[0]->dtype));
  }
  const DType dtype = in[selects ? 1 : 0]->dtype;
  for (const Type* input : in.subspan(selects ? 1 : 0)) require_same_type(dtype, input->dtype);
  require_type(dtype, map.function == Function::cast ? stored_types : function.types);
  const DType result = function.rule == ResultRule::boolean ? DType::boolean : dtype;
  if (function.rule != ResultRule::chosen && map.result != result) {
    refuse("{} of {} gives {}, not {}", function.name, name_of(dtype), name_of(result), name_of(map.result));
  }
  if (map.function == Function::bit_cast)
    GRAPHRUN_ASSERT(function.types.contains(map.result) && size_of(map.result) == size_of(dtype));
  Dims dims = in[0]->dims;
  for (const Type* input : in.subspan(1)) {
    if (!coincide(dims, input->dims)) {
      refuse("the shapes {} and {} differ", shown(dims), shown(input->dims));
    }
    std::ranges::transform(dims, input->dims, dims.begin(), agreed);
  }
  return {map.result, std::move(dims)};
}

Type rule(const Iota& iota, Inputs in) {
  require_count(in, 0);
  return {DType::int64, iota.dims};
}

Type rule(const Reduce& reduce, Inputs in) {
  Type x = only_input(in, types_for(reduce.combiner));
  GRAPHRUN_ASSERT(!reduce.mean || (reduce.combiner == Combiner::sum && is_float(x.dtype)));
  if (reduce.first_axis < 0 || reduce.first_axis > reduce.end_axis || reduce.end_axis > x.rank()) {
    refuse("{} has no axes from {} up to {}", to_string(x), reduce.first_axis, reduce.end_axis);
  }
  std::fill(x.dims.begin() + reduce.first_axis, x.dims.begin() + reduce.end_axis, Dim(1));
  return x;
}

Type rule(const ArgReduce& reduce, Inputs in) {
  GRAPHRUN_ASSERT(reduce.combiner == Combiner::max || reduce.combiner == Combiner::min);
  Type x = only_input(in, types_for(reduce.combiner));
  require_axis(x, reduce.axis);
  if (x.dims[reduce.axis] <= 0) {
    refuse("axis {} of {} is empty, so it has no {}", reduce.axis, shown(x.dims), name_of(reduce.combiner));
  }
  x.dims[reduce.axis] = 1;
  return {DType::int64, std::move(x.dims)};
}

Type rule(const Prefix& prefix, Inputs in) {
  const Type& x = only_input(in, arithmetic_types);
  require_axis(x, prefix.axis);
  return x;
}

Types rule(const Sort& sort, Inputs in) {
  Type x = only_input(in, arithmetic_types | DType::boolean);
  require_rank(x, 1);
  if (sort.count < 0 || sort.count > x.dims.back()) {
    refuse("cannot take {} elements from an axis of size {}", sort.count.size(), x.dims.back().size());
  }
  x.dims.back() = sort.count;
  return {x, {DType::int64, x.dims}};
}

void require_factors(Inputs in, int least_rank, bool quantized) {
  require_count(in, quantized ? 4 : 2);
  if (!quantized) require_same_type(in[0]->dtype, in[1]->dtype);
  for (const Type* input : in.first(2)) require_type(input->dtype, quantized ? byte_types : number_types);
  for (const Type* input : in.first(2)) require_rank(*input, least_rank);
}

/// Returns the type of a product's result, which has `channels` columns or filters. Checks any zero points.
DType product_type(Inputs in, Dim channels) {
  if (in.size() == 2) return is_half(in[0]->dtype) ? DType::float32 : in[0]->dtype;
  for (const size_t k : {0, 1}) {
    const Type& zero = *in[k + 2];
    require_same_type(in[k]->dtype, zero.dtype);
    if (!zero.is_single() && (k == 0 || !coincide(zero.dims, Dims{channels})))
      refuse("the zero point {} does not fit the factor {}", shown(zero.dims), shown(in[k]->dims));
  }
  return DType::int32;
}

/// Lowering has checked the parts in the user's terms, so a mismatch is our own bug.
Type rule(const BlockFormat& format, Inputs in) {
  require_count(in, 1 + format.parts());
  require_type(in[0]->dtype, DType::float32);
  require_rank(*in[0], 2);
  for (const Type* part : in.subspan(1)) GRAPHRUN_ASSERT(part->rank() == 2);
  const Dim columns = in[2]->dims[format.transposed ? 0 : 1];
  const auto holds = [&](const Type& part, int64_t down, bool packed) {
    const int64_t in_row = format.transposed ? down : columns.size();
    return part.dims[0].size() == (format.transposed ? columns.size() : down) &&
           (packed ? size_of(part.dtype) == 1 && part.dims[1].size() >= ceil_div(in_row, 8 / format.bits)
                   : part.dims[1].size() == in_row);
  };
  const int64_t depth = in[0]->dims.back().size();
  const int64_t blocks = depth == 0 ? 0 : (depth - 1) / format.block + 1;
  GRAPHRUN_ASSERT(holds(*in[1], depth, format.bits < 16) && holds(*in[2], blocks, false));
  GRAPHRUN_ASSERT(in.size() == 3 ||
                  holds(*in[3], blocks, format.zero_points == BlockFormat::ZeroPoints::packed));
  Type result = *in[0];
  result.dims.back() = columns;
  return result;
}

Type rule(const MatMul& product, Inputs in) {
  if (product.blocks) return rule(*product.blocks, in);
  require_factors(in, 2, product.quantized);
  const Dims& a = in[0]->dims;
  const Dims& b = in[1]->dims;
  const auto require_equal = [&](Dim from_a, Dim from_b) {
    if (coincide(from_a, from_b)) return;
    refuse("cannot multiply {} by {}: {} is not {}", shown(a), shown(b), from_a.size(), from_b.size());
  };
  if (b.size() != 2 && b.size() != a.size())
    refuse("cannot multiply {} by {}: the ranks differ", shown(a), shown(b));
  require_equal(a.back(), b[b.size() - 2]);
  Dims dims = a;
  for (size_t axis = 0; axis + 2 < b.size(); ++axis) {
    require_equal(a[axis], b[axis]);
    dims[axis] = agreed(a[axis], b[axis]);
  }
  dims.back() = b.back();
  return {product_type(in, b.back()), std::move(dims)};
}

Type rule(const Determinant& /*determinant*/, Inputs in) {
  const Type& x = only_input(in, real_types);
  require_rank(x, 2);
  GRAPHRUN_ASSERT(coincide(x.dims.back(), x.dims.end()[-2]));
  return {x.dtype, Dims(x.dims.begin(), x.dims.end() - 2)};
}

Type rule(const Conv& conv, Inputs in) {
  require_factors(in, 3, conv.quantized);
  const Type& x = *in[0];
  const Shape w = in[1]->shape();
  if (std::ssize(w) != x.rank()) {
    refuse("the data {} and the weights {} differ in rank", shown(x.dims), to_string(w));
  }
  if (conv.groups < 1 || w[0] % conv.groups != 0) {
    refuse("cannot split the {} filters of the weights {} into {} groups", w[0], to_string(w), conv.groups);
  }
  if (const int64_t channels = checked_mul(w[1], conv.groups); channels != x.dims[1].size()) {
    refuse("the data {} has {}, but the weights {} in {} take {}", shown(x.dims),
           count_of(x.dims[1].size(), "channel"), to_string(w), count_of(conv.groups, "group"), channels);
  }
  Dims dims = slid(conv.window, x, Shape(w.begin() + 2, w.end()), false);
  dims[1] = in[1]->dims[0];
  return {product_type(in, in[1]->dims[0]), std::move(dims)};
}

Type rule(const Pool& pool, Inputs in) {
  const Type& x = only_input(in, pool.kind == Pool::Kind::max ? arithmetic_types | half_types : float_types);
  require_rank(x, 3);
  return {x.dtype, slid(pool.window, x, pool.size, pool.round_up)};
}

Type rule(const RegionPool& pool, Inputs in) {
  require_count(in, 3);
  const Type& x = only_input(in.first(1), real_types);
  require_same_type(x.dtype, in[1]->dtype);
  GRAPHRUN_ASSERT(x.rank() == 4 && in[2]->rank() == 1 && in[2]->dtype == DType::int64);
  GRAPHRUN_ASSERT(coincide(in[1]->dims, Dims{in[2]->dims[0], 4}));
  return {x.dtype, {in[1]->dims[0], x.dims[1], pool.rows, pool.columns}};
}

Type rule(const Gather& gather, Inputs in) {
  require_count(in, 2);
  Type x = *in[0];
  require_axis(x, gather.axis);
  if (!index_types.contains(in[1]->dtype)) {
    refuse("the indices must be int32 or int64, not {}", name_of(in[1]->dtype));
  }
  x.dims.insert(x.dims.erase(x.dims.begin() + gather.axis), in[1]->dims.begin(), in[1]->dims.end());
  return x;
}

Type rule(const Scatter& scatter, Inputs in) {
  require_count(in, 3);
  const Type& x = *in[0];
  const Type& rows = *in[1];
  require_same_type(x.dtype, in[2]->dtype);
  if (scatter.combiner) require_type(x.dtype, types_for(*scatter.combiner));
  if (x.rank() != 2 || rows.rank() != 1 || rows.dtype != DType::int64 ||
      !coincide(in[2]->dims, Dims{rows.dims[0], x.dims[1]})) {
    refuse("cannot scatter the updates {} to the rows {} of {}", shown(in[2]->dims), to_string(rows),
           shown(x.dims));
  }
  return x;
}

Type rule(const Concat& concat, Inputs in) {
  if (in.empty()) refuse("needs at least 1 input");
  Type result = *in[0];
  require_axis(result, concat.axis);
  for (const Type* input : in.subspan(1)) {
    require_same_type(result.dtype, input->dtype);
    bool fits = input->rank() == result.rank();
    for (int axis = 0; fits && axis < result.rank(); ++axis) {
      Dim& dim = result.dims[axis];
      fits = axis == concat.axis || coincide(dim, input->dims[axis]);
      dim = axis == concat.axis ? dim + input->dims[axis] : agreed(dim, input->dims[axis]);
    }
    if (!fits) {
      refuse("cannot join {} and {} along axis {}: the other axes differ", shown(in[0]->dims),
             shown(input->dims), concat.axis);
    }
  }
  return result;
}

Type rule(const Pad& pad, Inputs in) {
  require_count(in, 2);
  Type x = *in[0];
  require_same_type(x.dtype, in[1]->dtype);
  if (in[1]->count() != 1) refuse("the padding value must be one number, not {}", to_string(*in[1]));
  require_one_per_axis(x, pad.before.size(), "leading pads");
  require_one_per_axis(x, pad.after.size(), "trailing pads");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (pad.before[axis] < 0 || pad.after[axis] < 0) {
      refuse("the pads {} and {} must not be negative", shown(pad.before), shown(pad.after));
    }
    x.dims[axis] = x.dims[axis] + (pad.before[axis] + pad.after[axis]);
  }
  return x;
}

Type rule(const Softmax& /*softmax*/, Inputs in) {
  require_rank(only_input(in, float_types), 1);
  return *in[0];
}

Type rule(const Normalize& /*normalize*/, Inputs in) {
  if (in.empty() || in.size() > 3) refuse("needs 1 to 3 inputs, not {}", in.size());
  const Type& x = only_input(in.first(1), float_types);
  require_rank(x, 1);
  for (const Type* input : in.subspan(1)) {
    require_same_type(x.dtype, input->dtype);
    if (!coincide(product(input->dims), x.dims.back())) {
      refuse("a scale or shift for {} needs {}, not {}", shown(x.dims),
             count_of(x.dims.back().size(), "element"), shown(input->dims));
    }
  }
  return x;
}

Type rule(const Random& random, Inputs in) {
  const Type& draw = only_input(in, DType::uint64);
  if (draw.count() != 1) refuse("the draw must be one number, not {}", to_string(draw));
  return {DType::float32, random.dims};
}

Type rule(const Delay& /*delay*/, Inputs in) { return only_input(in); }
Types rule(const CustomCall& call, Inputs /*in*/) { return call.results; }

/// Passes build clusters from nodes that the rules above have accepted, so a mismatch is our own bug.
void check_step(const Fused& fused, int index, Inputs in, const Type& space) {
  const Step& step = fused.steps[index];
  const auto input = [&](int arg) {
    GRAPHRUN_ASSERT(step.args[arg] >= 0 && step.args[arg] < std::ssize(in));
    return in[step.args[arg]];
  };
  const auto earlier = [&](int arg) {
    GRAPHRUN_ASSERT(step.args[arg] >= 0 && step.args[arg] < index);
    return Type{fused.steps[step.args[arg]].dtype, {}};
  };
  const auto require_fills_space = [&](const Type& type) {
    GRAPHRUN_ASSERT(type.dtype == step.dtype && coincide(product(type.dims), product(space.dims)));
  };
  switch (step.kind) {
    case Step::Kind::load: return require_fills_space(*input(0));
    case Step::Kind::head: return GRAPHRUN_ASSERT(fused.head.index() != 0 && step.dtype == space.dtype);
    case Step::Kind::position: return GRAPHRUN_ASSERT(step.dtype == DType::int64);
    case Step::Kind::gather:
      return require_fills_space(rule(Gather{step.args[2]}, std::array{input(0), input(1)}));
    case Step::Kind::lookup:
      return GRAPHRUN_ASSERT(input(0)->rank() == 1 && input(0)->dtype == step.dtype &&
                             index_types.contains(earlier(1).dtype));
    case Step::Kind::apply: {
      const int arity = info(step.function).arity;
      const std::array args = {earlier(0), earlier(std::min(1, arity - 1)), earlier(arity - 1)};
      const std::array pointers = {&args[0], &args[1], &args[2]};
      rule(Map{step.function, step.dtype}, Inputs(pointers).first(arity));
    }
  }
}

Types rule(const Fused& fused, Inputs in) {
  const Type space = match(
      fused.head, [&](std::monostate) { return Type{.dims = fused.space}; },
      [&](const auto& head) {
        GRAPHRUN_ASSERT(std::ssize(in) >= head_inputs(fused) && !fused.tail);
        return rule(head, in.first(head_inputs(fused)));
      });
  GRAPHRUN_ASSERT(coincide(space.dims, fused.space) && !fused.results.empty());
  for (int index = 0; index < std::ssize(fused.steps); ++index) check_step(fused, index, in, space);
  Types types;
  for (const Fused::Result& result : fused.results) {
    GRAPHRUN_ASSERT(result.step >= 0 && result.step < std::ssize(fused.steps));
    types.push_back({fused.steps[result.step].dtype, result.dims});
    GRAPHRUN_ASSERT(coincide(product(result.dims), product(space.dims)));
  }
  if (fused.tail) types.back() = rule(*fused.tail, std::array<const Type*, 1>{&types.back()});
  return types;
}

Types rule_of_parts(const Primitive& kernel, Inputs in) {
  const std::vector<PlacedPart> parts = parts_of(kernel);
  GRAPHRUN_ASSERT(parts.back().end == in.size());
  Types passed;
  for (const PlacedPart& part : parts) {
    const Inputs own = in.first(part.end).subspan(part.offset + passed.size());
    std::vector<const Type*> taken(own.begin(), own.end());
    if (!passed.empty()) taken.insert(taken.begin(), passed.data());
    passed = rule(*part.cluster, taken);
    GRAPHRUN_ASSERT(passed.size() == 1);
  }
  return passed;
}

Types rule(const Attention& attention, Inputs in) { return rule_of_parts(attention, in); }
Types rule(const DepthwiseBlock& block, Inputs in) { return rule_of_parts(block, in); }

Types rule(const NormalizeBlock& block, Inputs in) {
  const int own = block.after ? block.after->inputs : 0;
  GRAPHRUN_ASSERT(block.before.inputs + own <= std::ssize(in));
  Types types = rule(*block.before.cluster, in.first(block.before.inputs));
  const auto after_last = [&](Inputs others) {
    std::vector<const Type*> taken = {&types.back()};
    taken.insert(taken.end(), others.begin(), others.end());
    return taken;
  };
  const Inputs later = in.subspan(block.before.inputs);
  types.back() = rule(block.normalize, after_last(later.subspan(own)));
  if (block.after) types.back() = rule(*block.after->cluster, after_last(later.first(own))).at(0);
  return types;
}

Type rule(const Read& read, Inputs in) {
  require_count(in, 0);
  return read.type;
}

Types rule(const Write& /*write*/, Inputs in) {
  require_count(in, 1);
  return {};
}

Types rule(const If& /*branch*/, Inputs /*in*/) { return {}; }
Types rule(const Loop& /*loop*/, Inputs /*in*/) { return {}; }

Type rule(const AllReduce& all_reduce, Inputs in) {
  const Type& first = *in[0];
  if (!info(function_of(all_reduce.combiner)).types.contains(first.dtype)) {
    refuse("cannot take the {} of {} values", name_of(all_reduce.combiner), name_of(first.dtype));
  }
  for (const Type* other : in) {
    if (other->dtype == first.dtype && coincide(other->dims, first.dims)) continue;
    refuse("the replicas' values differ: one is {} and another {}", to_string(first), to_string(*other));
  }
  return first;
}

Types rule(const Send& /*send*/, Inputs in) {
  if (!in.empty()) require_count(in, 1);
  return {};
}

Types rule(const Recv& recv, Inputs in) {
  require_count(in, 0);
  return recv.type ? Types{*recv.type} : Types{};
}

}  // namespace

std::vector<Type> result_types(const Primitive& primitive, std::span<const Type* const> inputs) {
  Types types = std::visit([&](const auto& kind) { return Types{rule(kind, inputs)}; }, primitive);
  for (const Type& type : types) {
    element_count(examples(type.dims));
    // An empty value gets no kernel and no memory, so a size must stay 0 or stay above it.
    for (const Dim& dim : type.dims) same_size(dim, 0);
  }
  return types;
}

}  // namespace graphrun
