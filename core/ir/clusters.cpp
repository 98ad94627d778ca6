#include "core/ir/clusters.h"

#include <algorithm>

#include "core/base/overloaded.h"

namespace graphrun {

bool has_quantized_head(const Fused& fused) {
  return match(
      fused.head, [](std::monostate) { return false; }, [](const auto& head) { return head.quantized; });
}

bool is_quantized(const Primitive& primitive) {
  return match(
      primitive, [](const MatMul& product) { return product.quantized; },
      [](const Conv& conv) { return conv.quantized; },
      [](const Fused& fused) { return has_quantized_head(fused); }, [](const auto&) { return false; });
}

int head_inputs(const Fused& fused) {
  if (std::holds_alternative<std::monostate>(fused.head)) return 0;
  if (fused.blocks() != nullptr) return 1 + static_cast<int>(fused.blocks()->parts());
  return has_quantized_head(fused) ? 4 : 2;
}

bool indexes_input(const Step& step, int input) {
  if (step.kind == Step::Kind::gather) return step.args[0] == input || step.args[1] == input;
  return step.kind == Step::Kind::lookup && step.args[0] == input;
}

std::optional<int> only_user(const Fused& fused, int step) {
  if (std::ranges::count(fused.results, step, &Fused::Result::step) != 0) return std::nullopt;
  std::vector<int> users;
  for (int index = step + 1; index < std::ssize(fused.steps); ++index) {
    users.insert(users.end(), std::ranges::count(earlier_steps(fused.steps[index]), step), index);
  }
  return users.size() == 1 ? std::optional(users[0]) : std::nullopt;
}

std::vector<PlacedPart> parts_of(const Primitive& primitive) {
  std::vector<PlacedPart> parts;
  const auto add = [&](const KernelPart& part) {
    const size_t taken = parts.empty() ? 0 : parts.back().end;
    parts.push_back({&*part.cluster, parts.empty() ? 0 : taken - 1, taken + part.inputs});
  };
  if (const auto* attention = std::get_if<Attention>(&primitive)) {
    add(attention->scores);
    if (attention->weights) add(*attention->weights);
    add(attention->mix);
  } else if (const auto* block = std::get_if<DepthwiseBlock>(&primitive)) {
    if (block->expand) add(*block->expand);
    add(block->depthwise);
    if (block->project) add(*block->project);
  } else if (const auto* rows = std::get_if<NormalizeBlock>(&primitive)) {
    add(rows->before);
    if (rows->after) add(*rows->after);
  }
  return parts;
}

ClusterInput cluster_input(const Primitive& primitive, size_t input) {
  for (const PlacedPart& part : parts_of(primitive)) {
    if (input < part.end) return {part.cluster, static_cast<int>(input - part.offset)};
  }
  return {std::get_if<Fused>(&primitive), static_cast<int>(input)};
}

}  // namespace graphrun
