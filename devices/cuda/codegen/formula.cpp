#include "devices/cuda/codegen/formula.h"

#include <algorithm>

#include "core/ir/axis_split.h"
#include "devices/cuda/codegen/scalar.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

/// Lanes are unrolled. Beyond this cost for all of them, memory is not what limits a kernel.
constexpr int64_t most_unrolled_cost = 1024;

std::string element(const Buffer& buffer, std::string_view offset) {
  return fill("$pointer[$offset]", {{"pointer", buffer.pointer}, {"offset", offset}});
}

std::string address(const Buffer& buffer, std::string_view offset) {
  return offset == "0" ? buffer.pointer : "&" + element(buffer, offset);
}

}  // namespace

Formula::Formula(Module& module, const Fused& fused, std::span<const Buffer> inputs,
                 std::span<const Buffer> outputs)
    : fused_(fused),
      inputs_(inputs),
      outputs_(outputs.first(outputs.size() - (fused.tail ? 1 : 0))),
      plans_(fused.steps.size()),
      nest_(element_count(sizes(fused.space)), plan_walks()) {
  for (size_t index = 0; index < plans_.size(); ++index) {
    const Step& step = fused.steps[index];
    if (step.kind == Step::Kind::lookup || step.kind == Step::Kind::gather) {
      plans_[index].check = module.add_check({step.origin, Function::wrap_index});
    } else if (step.kind == Step::Kind::apply && can_fail(step.function, step.dtype)) {
      plans_[index].check = module.add_check({step.origin, step.function});
    }
  }
}

/// Lists the walks of the tail's result, of the other results, and then of the steps.
std::vector<Walk> Formula::plan_walks() {
  std::vector<Walk> walks;
  const auto add = [&](const Shape& shape, const Strides& strides) {
    walks.emplace_back(shape, strides);
    return static_cast<int>(walks.size()) - 1;
  };
  const Shape space = sizes(fused_.space);
  if (fused_.tail) {
    const AxisSplit split(space, fused_.tail->first_axis, fused_.tail->end_axis);
    add({split.outer, split.length, split.inner}, {split.inner, 0, 1});
  }
  for (const Buffer& output : outputs_) add(output.shape, output.strides);
  for (size_t index = 0; index < plans_.size(); ++index) {
    const auto& [kind, dtype, function, args, origin] = fused_.steps[index];
    StepPlan& plan = plans_[index];
    if (kind == Step::Kind::load) plan.walk = add(inputs_[args[0]].shape, inputs_[args[0]].strides);
    if (kind == Step::Kind::position) plan.walk = add(space, row_major_strides(space));
    if (kind == Step::Kind::gather) {
      const AxisSplit data(inputs_[args[0]].shape, args[2]);
      const Shape shape = {data.outer, inputs_[args[1]].count(), data.inner};
      plan.walk = add(shape, {data.length * data.inner, 0, 1});
      plan.index_walk = add(shape, {0, 1, 0});
      plan.pitch = data.inner;
    }
  }
  return walks;
}

int64_t Formula::cost() const {
  int64_t total = 0;
  for (const Step& step : fused_.steps)
    total += step.kind == Step::Kind::apply ? info(step.function).cost : 1;
  return total;
}

bool Formula::moves_in_packs(const Buffer& buffer, int walk, int width) const {
  return width > 1 && buffer.packs(width) && nest_.packs(walk, width);
}

int Formula::width_for(const Buffer& buffer, int walk, bool ragged) const {
  int64_t largest = size_of(buffer.dtype);
  for (const Buffer& output : outputs_) largest = std::max(largest, size_of(output.dtype));
  for (size_t index = 0; index < plans_.size(); ++index) {
    const Step::Kind kind = fused_.steps[index].kind;
    if ((kind == Step::Kind::load || kind == Step::Kind::gather) && nest_.stride(plans_[index].walk, 0) == 1)
      largest = std::max(largest, size_of(fused_.steps[index].dtype));
  }
  for (auto width = static_cast<int>(widest_access / largest); width > 1; width /= 2) {
    const bool fits = ragged ? nest_.size(0) >= width : nest_.size(0) % width == 0;
    if (fits && width * cost() <= most_unrolled_cost && moves_in_packs(buffer, walk, width)) return width;
  }
  return 1;
}

/// Reads the element at the step's walk plus `start`, which all lanes share and which keeps packs aligned.
std::string Formula::read(int index, const Buffer& buffer, std::string_view start, Parts& parts) const {
  const int walk = plans_[index].walk;
  if (!moves_in_packs(buffer, walk, parts.width))
    return element(buffer, plus(start, nest_.offset(walk, parts.lane)));
  parts.before += fill("const auto pack$index = load<$width>($address);\n",
                       {{"index", index},
                        {"width", parts.width},
                        {"address", address(buffer, plus(start, nest_.offset(walk)))}});
  return numbered("pack", index) + ".at[lane]";
}

std::string Formula::gathered(int index, Parts& parts) const {
  const Step& step = fused_.steps[index];
  const StepPlan& plan = plans_[index];
  const Buffer& data = inputs_[step.args[0]];
  const bool gathers = step.kind == Step::Kind::gather;
  const bool lanes_agree = gathers && nest_.stride(plan.index_walk, 0) == 0;
  const std::string given = gathers
                                ? element(inputs_[step.args[1]], nest_.offset(plan.index_walk, parts.lane))
                                : numbered("s", step.args[1]);
  const std::string row = numbered("row", index);
  (lanes_agree ? parts.before : parts.inside) +=
      fill("const Index $row = Index(checked_index($given, $bound, $check));\n",
           {{"row", row},
            {"given", given},
            {"bound", sized(data.shape[gathers ? step.args[2] : 0])},
            {"check", plan.check}});
  if (data.count() == 0) return "0";
  if (!gathers) return element(data, row);
  const std::string start = times(row, plan.pitch);
  if (lanes_agree && plan.pitch % parts.width == 0) return read(index, data, start, parts);
  return element(data, plus(start, nest_.offset(plan.walk, parts.lane)));
}

std::string Formula::computed(int index, Parts& parts) const {
  const Step& step = fused_.steps[index];
  const int arity = info(step.function).arity;
  std::vector<std::string> args;
  for (int k = 0; k < arity; ++k) args.push_back(numbered("s", step.args[k]));
  const DType dtype = fused_.steps[step.args[arity - 1]].dtype;
  if (step.function == Function::cast) return converted(args[0], dtype, step.dtype);
  if (step.function == Function::bit_cast)
    return fill("bits_as<$T>($x)", {{"T", type_name(step.dtype)}, {"x", args[0]}});
  if (!plans_[index].check.empty()) {
    parts.inside += fill("if ($fails) complain($check, i64($a), i64($b));\n",
                         {{"fails", fails(step.function, dtype, args)},
                          {"check", plans_[index].check},
                          {"a", args[0]},
                          {"b", args[1]}});
  }
  return applied(step.function, dtype, args);
}

std::string Formula::value(int index, Parts& parts) const {
  const Step& step = fused_.steps[index];
  const StepPlan& plan = plans_[index];
  switch (step.kind) {
    case Step::Kind::load:
      return plan.redirected.empty() ? read(index, inputs_[step.args[0]], "0", parts) : plan.redirected;
    case Step::Kind::head: return head_;
    case Step::Kind::position: return nest_.offset(plan.walk, parts.lane);
    case Step::Kind::apply: return computed(index, parts);
    case Step::Kind::lookup:
    case Step::Kind::gather: return gathered(index, parts);
  }
  GRAPHRUN_UNREACHABLE();
}

std::string Formula::text(int width, std::string_view then) const {
  const auto [loads, steps] = halves(width, then);
  return loads + steps;
}

Formula::Halves Formula::halves(int width, std::string_view then) const {
  std::string packs;
  Parts parts{width, width > 1 ? "lane" : "0"};
  for (int index = 0; index < std::ssize(plans_); ++index) {
    const std::string expression = value(index, parts);
    parts.inside +=
        fill("const $T s$index = $value;\n",
             {{"T", type_name(fused_.steps[index].dtype)}, {"index", index}, {"value", expression}});
  }
  for (int k = 0; k < std::ssize(outputs_); ++k) {
    const Buffer& output = outputs_[k];
    const int walk = fused_.tail ? k + 1 : k;
    const Bindings names = {{"T", type_name(output.dtype)},
                            {"width", width},
                            {"k", k},
                            {"step", fused_.results[k].step},
                            {"element", element(output, nest_.offset(walk, parts.lane))},
                            {"address", address(output, nest_.offset(walk))}};
    if (moves_in_packs(output, walk, width)) {
      packs += fill("Pack<$T, $width> result$k;\n", names);
      parts.inside += fill("result$k.at[lane] = s$step;\n", names);
      parts.after += fill("store($address, result$k);\n", names);
    } else {
      parts.inside += fill("$element = s$step;\n", names);
    }
  }
  parts.inside.append(then).append("\n");
  return {parts.before,
          packs + (width > 1 ? for_each_lane(width, parts.inside) : parts.inside) + parts.after};
}

}  // namespace graphrun::cuda
