#include "core/ir/primitive.h"

namespace graphrun {

bool Constant::operator==(const Constant& other) const {
  if (static_cast<bool>(formulas) != static_cast<bool>(other.formulas)) return false;
  return identical(value, other.value) && (!formulas || identical(formulas, other.formulas));
}

std::string_view name_of(const Primitive& primitive) {
  static constexpr std::array names = {
      "Input",   "Constant",  "View",   "Map",       "Iota",   "Reduce",    "ArgReduce",      "Prefix",
      "Sort",    "MatMul",    "Conv",   "Pool",      "Gather", "Scatter",   "Concat",         "Pad",
      "Softmax", "Normalize", "Random", "Delay",     "Fused",  "Attention", "DepthwiseBlock", "Read",
      "Write",   "If",        "Loop",   "AllReduce", "Send",   "Recv"};
  static_assert(names.size() == std::variant_size_v<Primitive>);
  return names[primitive.index()];
}

std::string_view name_of(Combiner combiner) {
  static constexpr std::array names = {"sum", "product", "max", "min"};
  return names[static_cast<size_t>(combiner)];
}

bool is_pure(const Primitive& primitive) {
  return !is_any_of<Input, Random, Delay, Read, Write, If, Loop, AllReduce, Send, Recv>(primitive);
}

}  // namespace graphrun
