#include "core/ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

#include "core/base/overloaded.h"
#include "core/base/text.h"
#include "core/ir/clusters.h"

namespace graphrun {
namespace {

using Texts = std::vector<std::string>;

std::string text(const Dims& dims) {
  Texts parts;
  for (const Dim& dim : dims) parts.push_back(fmt::format("{}{}", dim.example(), dim.symbolic() ? "?" : ""));
  return fmt::format("[{}]", fmt::join(parts, ","));
}

std::string text(const Window& window) {
  return fmt::format("strides={} dilations={} pads={}{}", to_string(window.strides),
                     to_string(window.dilations), to_string(window.pads_before),
                     to_string(window.pads_after));
}

std::string flag(bool set, std::string_view word) { return set ? fmt::format(" {}", word) : std::string(); }

std::string text(const Step& step) {
  const auto& args = step.args;
  switch (step.kind) {
    case Step::Kind::load: return fmt::format("in{}", args[0]);
    case Step::Kind::head: return "head";
    case Step::Kind::position: return "position";
    case Step::Kind::lookup: return fmt::format("in{}[s{}]", args[0], args[1]);
    case Step::Kind::gather: return fmt::format("gather(in{},in{},axis={})", args[0], args[1], args[2]);
    case Step::Kind::apply: {
      const std::string_view name =
          step.function == Function::cast ? name_of(step.dtype) : info(step.function).name;
      return fmt::format("{}(s{})", name, fmt::join(std::span(args).first(info(step.function).arity), ",s"));
    }
  }
  GRAPHRUN_UNREACHABLE();
}

std::string text(const Fused& fused) {
  Texts parts;
  if (const auto* conv = std::get_if<Conv>(&fused.head)) parts.push_back(to_string(*conv));
  if (const auto* product = std::get_if<MatMul>(&fused.head)) parts.push_back(to_string(*product));
  for (size_t k = 0; k < fused.steps.size(); ++k)
    parts.push_back(fmt::format("s{}={}", k, text(fused.steps[k])));
  for (const Fused::Result& result : fused.results) parts.push_back(fmt::format("out s{}", result.step));
  if (fused.tail) parts.push_back(to_string(*fused.tail));
  return fmt::format("{{{}}}", fmt::join(parts, "; "));
}

std::string text(const std::vector<PlacedPart>& parts) {
  Texts texts;
  for (const PlacedPart& part : parts) texts.push_back(text(*part.cluster));
  return fmt::to_string(fmt::join(texts, " | "));
}

std::string text(const Constant& constant) {
  constexpr int64_t most_shown = 8;
  if (constant.value.count() > most_shown) return {};
  Texts elements;
  for (int64_t i = 0; i < constant.value.count(); ++i) elements.push_back(format_element(constant.value, i));
  return fmt::format("{{{}}}{}", fmt::join(elements, ","), constant.formulas ? "?" : "");
}

std::string text(const View& view) {
  return match(
      view.how, [](const Reshape& reshape) { return "reshape " + text(reshape.dims); },
      [](const Broadcast& broadcast) { return "broadcast " + text(broadcast.dims); },
      [](const Transpose& transpose) {
        return fmt::format("transpose [{}]", fmt::join(transpose.permutation, ","));
      },
      [](const Slice& slice) {
        return fmt::format("slice {} from {} by {}", text(slice.dims), text(slice.starts),
                           to_string(slice.steps));
      });
}

std::string parameters(const Primitive& primitive) {
  using fmt::format;
  return match(
      primitive, [](const Input& p) { return format("{}", p.index); },
      [](const Constant& p) { return text(p); }, [](const View& p) { return text(p); },
      [](const Map& p) {
        return format("{}{}", info(p.function).name,
                      flag(info(p.function).rule == ResultRule::chosen, name_of(p.result)));
      },
      [](const Iota& p) { return text(p.dims); },
      [](const Reduce& p) {
        return format("{} {}..{}", p.mean ? "mean" : name_of(p.combiner), p.first_axis, p.end_axis);
      },
      [](const ArgReduce& p) {
        return format("{} axis={}{}", name_of(p.combiner), p.axis, flag(p.last_of_ties, "last"));
      },
      [](const Prefix& p) {
        return format("{} axis={}{}{}", name_of(p.combiner), p.axis, flag(p.exclusive, "exclusive"),
                      flag(p.reverse, "reverse"));
      },
      [](const Sort& p) { return text({p.count}) + flag(p.descending, "descending"); },
      [](const MatMul& p) {
        if (p.blocks) return to_string(*p.blocks) + flag(p.blocks->may_round_left, "may-round");
        return std::string(p.quantized ? "quantized" : "");
      },
      [](const Determinant&) { return std::string(); },
      [](const Conv& p) {
        return format("{} groups={}{}{}", text(p.window), p.groups, flag(p.quantized, "quantized"),
                      flag(p.winograd_tile != 0, format("winograd={}", p.winograd_tile)));
      },
      [](const Pool& p) {
        constexpr std::array kinds = {"max", "average", "average-with-pads"};
        return format("{} {} {}{}", kinds[static_cast<size_t>(p.kind)], to_string(p.size), text(p.window),
                      flag(p.round_up, "round-up"));
      },
      [](const RegionPool& p) {
        constexpr std::array kinds = {"average", "largest-term", "largest-pixel"};
        return format("{} {}x{} samples={}", kinds[static_cast<size_t>(p.kind)], p.rows, p.columns,
                      p.samples);
      },
      [](const Gather& p) { return format("axis={}", p.axis); },
      [](const Scatter& p) { return std::string(p.combiner ? name_of(*p.combiner) : "replace"); },
      [](const Concat& p) { return format("axis={}", p.axis); },
      [](const Pad& p) { return text(p.before) + text(p.after); },
      [](const Softmax& p) { return std::string(p.logarithm ? "log" : ""); },
      [](const Normalize& p) { return format("epsilon={}{}", p.epsilon, flag(p.centered, "centered")); },
      [](const Random& p) {
        return format("{} key={:x}", p.distribution == Distribution::normal ? "normal" : "uniform", p.key);
      },
      [](const Delay& p) { return format("{}us{}", p.microseconds, flag(p.busy, "busy")); },
      [](const CustomCall& p) { return p.op; }, [](const Fused& p) { return text(p); },
      [&](const Attention&) { return text(parts_of(primitive)); },
      [&](const DepthwiseBlock&) { return text(parts_of(primitive)); },
      [&](const NormalizeBlock& p) {
        return format("{} | {}{}", text(*p.before.cluster), parameters(p.normalize),
                      p.after ? " | " + text(*p.after->cluster) : "");
      },
      [](const Read& p) { return format("${}", p.variable.index()); },
      [](const Write& p) {
        return format("${}{}", p.variable.index(), flag(p.first != 0, format("from {}", p.first)));
      },
      [](const If& p) {
        return format("${} region{} region{}", p.condition.index(), p.then_region.index(),
                      p.else_region.index());
      },
      [](const Loop& p) { return format("${} region{}", p.condition.index(), p.body.index()); },
      [](const AllReduce& p) { return std::string(p.mean ? "mean" : name_of(p.combiner)); },
      [](const Send& p) { return format("#{}", p.transfer.index()); },
      [](const Recv& p) { return format("#{}", p.transfer.index()); });
}

class GraphPrinter {
 public:
  GraphPrinter(const Program& program, const Graph& graph, std::span<const std::string> device_names)
      : graph_(graph), device_names_(device_names) {
    std::unordered_map<std::string, int> counts;
    for (const Node& node : graph.nodes) {
      const Origin& origin = program.origins[node.origin];
      const std::string name =
          printable(origin.name) + (origin.replica > 0 ? fmt::format("#{}", origin.replica) : "");
      const int earlier = counts[name]++;
      names_.push_back(earlier == 0 ? name : fmt::format("{}~{}", name, earlier));
    }
  }

  void print(std::string& out) const {
    for (const NodeId id : graph_.nodes.ids()) out += fmt::format("  {}\n", line(id));
    if (!graph_.results.empty()) out += fmt::format("  return {}\n", fmt::join(names(graph_.results), ", "));
  }

 private:
  Texts names(const std::vector<ValueId>& values) const {
    Texts result;
    for (const ValueId value : values) {
      const NodeId producer = graph_.values[value].producer;
      const auto index = value.index() - graph_.nodes[producer].outputs[0].index();
      result.push_back(index == 0 ? names_[producer] : fmt::format("{}:{}", names_[producer], index));
    }
    return result;
  }

  std::string type(ValueId id) const {
    const Value& value = graph_.values[id];
    std::string result = std::string(name_of(value.type.dtype)) + text(value.type.dims);
    const Layout& layout = value.layout;
    if (layout.base && !is_row_major(examples(value.type.dims), examples(layout.strides)))
      result += " strides=" + to_string(examples(layout.strides));
    if (layout.variable) result += fmt::format(" in ${}", layout.variable.index());
    return result;
  }

  std::string line(NodeId id) const {
    const Node& node = graph_.nodes[id];
    std::string result = fmt::format("{} = {}", names_[id], to_string(node.primitive));
    if (!node.inputs.empty()) result += fmt::format(" ({})", fmt::join(names(node.inputs), ", "));
    for (const ValueId output : node.outputs) result += " -> " + type(output);
    if (node.device && node.device.index() < device_names_.size())
      result += " on " + device_names_[node.device.index()];
    for (const NodeId before : node.after) result += " after " + names_[before];
    return result;
  }

  const Graph& graph_;
  std::span<const std::string> device_names_;
  IdVector<NodeId, std::string> names_;
};

}  // namespace

std::string to_string(const Primitive& primitive) {
  const std::string details = parameters(primitive);
  return std::string(name_of(primitive)) + flag(!details.empty(), details);
}

std::string to_string(const Program& program, std::span<const std::string> device_names) {
  std::string out;
  for (const VariableId id : program.variables.ids()) {
    const Variable& variable = program.variables[id];
    out += fmt::format("${} = {} of {}\n", id.index(), variable.internal ? "state" : "variable",
                       printable(program.origins[variable.origin].name));
  }
  for (const RegionId id : program.regions.ids()) {
    out += fmt::format("region{}:\n", id.index());
    GraphPrinter(program, program.regions[id], device_names).print(out);
  }
  out += "main:\n";
  GraphPrinter(program, program.graph, device_names).print(out);
  return out;
}

}  // namespace graphrun
