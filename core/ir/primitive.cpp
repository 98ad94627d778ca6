#include "core/ir/primitive.h"

#include "core/base/overloaded.h"

namespace graphrun {

Primitive::Primitive() = default;
Primitive::Primitive(const Primitive& other) = default;
Primitive::Primitive(Primitive&& other) noexcept = default;
Primitive& Primitive::operator=(const Primitive& other) = default;
Primitive& Primitive::operator=(Primitive&& other) noexcept = default;
Primitive::~Primitive() = default;

bool Primitive::operator==(const Primitive& other) const {
  return static_cast<const PrimitiveKinds&>(*this) == static_cast<const PrimitiveKinds&>(other);
}

std::vector<Fused*> clusters_in(Primitive& primitive) {
  const auto optional = [](std::optional<KernelPart>& part) { return part ? &*part->cluster : nullptr; };
  using List = std::vector<Fused*>;
  List clusters = match(
      primitive, [](Fused& fused) { return List{&fused}; },
      [&](Attention& x) { return List{&*x.scores.cluster, optional(x.weights), &*x.mix.cluster}; },
      [&](DepthwiseBlock& x) { return List{optional(x.expand), &*x.depthwise.cluster, optional(x.project)}; },
      [&](NormalizeBlock& x) { return List{&*x.before.cluster, optional(x.after)}; },
      [](auto&) { return List(); });
  std::erase(clusters, nullptr);
  return clusters;
}

std::vector<Dim*> dims_in(Primitive& primitive) {
  std::vector<Dim*> all;
  const auto add = [&](Dims& dims) {
    for (Dim& dim : dims) all.push_back(&dim);
  };
  const auto add_members = [&](auto& kind) {
    if constexpr (requires { kind.dims; }) add(kind.dims);
    if constexpr (requires { kind.starts; }) add(kind.starts);
    if constexpr (requires { kind.type.dims; }) add(kind.type.dims);
  };
  match(
      primitive, [&](View& view) { std::visit(add_members, view.how); },
      [&](Sort& sort) { all.push_back(&sort.count); },
      [&](Pad& pad) {
        add(pad.before);
        add(pad.after);
      },
      [&](Recv& recv) {
        if (recv.type) add(recv.type->dims);
      },
      [&](CustomCall& call) {
        for (Type& result : call.results) add(result.dims);
        all.push_back(&call.flops);
      },
      add_members);
  for (Fused* cluster : clusters_in(primitive)) {
    add(cluster->space);
    for (Fused::Result& result : cluster->results) add(result.dims);
  }
  return all;
}

bool Constant::operator==(const Constant& other) const {
  if (static_cast<bool>(formulas) != static_cast<bool>(other.formulas)) return false;
  return identical(value, other.value) && (!formulas || identical(formulas, other.formulas));
}

std::string_view name_of(const Primitive& primitive) {
  static constexpr std::array names = {
      "Input",          "Constant",       "View",   "Map",       "Iota",        "Reduce",
      "ArgReduce",      "Prefix",         "Sort",   "MatMul",    "Determinant", "Conv",
      "Pool",           "RegionPool",     "Gather", "Scatter",   "Concat",      "Pad",
      "Softmax",        "Normalize",      "Random", "Delay",     "Fused",       "Attention",
      "DepthwiseBlock", "NormalizeBlock", "Read",   "Write",     "If",          "Loop",
      "AllReduce",      "Send",           "Recv",   "CustomCall"};
  static_assert(names.size() == std::variant_size_v<PrimitiveKinds>);
  return names[primitive.index()];
}

std::string_view name_of(Combiner combiner) {
  static constexpr std::array names = {"sum", "product", "max", "min"};
  return names[static_cast<size_t>(combiner)];
}

bool is_pure(const Primitive& primitive) {
  return !is_any_of<Input, Random, Delay, Read, Write, If, Loop, AllReduce, Send, Recv, CustomCall>(
      primitive);
}

}  // namespace graphrun
