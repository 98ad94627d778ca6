#include "core/engine/inputs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/hash.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

std::string declared_shape(const std::vector<ModelDim>& dims) {
  std::string text;
  for (const ModelDim& dim : dims) {
    text += text.empty() ? "" : ",";
    text += std::holds_alternative<int64_t>(dim) ? std::to_string(std::get<int64_t>(dim))
                                                 : printable(std::get<std::string>(dim));
  }
  return "[" + text + "]";
}

/// The size of each symbol, and who said so.
class Symbols {
 public:
  void bind(const std::string& name, int64_t size, const std::string& by) {
    const auto [entry, fresh] = sizes_.try_emplace(name, size, by);
    if (entry->second.first != size)
      refuse("it makes {} {}, but {} makes it {}", quote(name), size, entry->second.second,
             entry->second.first);
  }

  void bind(const ModelInput& input, const Shape& shape) {
    if (!input.shape) return;
    bool fits = shape.size() == input.shape->size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const ModelDim& dim = (*input.shape)[axis];
      if (const auto* symbol = std::get_if<std::string>(&dim))
        bind(*symbol, shape[axis], "input " + quote(input.name));
      fits = !std::holds_alternative<int64_t>(dim) || std::get<int64_t>(dim) == shape[axis];
    }
    if (!fits)
      refuse("its shape is {}, but the graph declares {}", to_string(shape), declared_shape(*input.shape));
  }

  Dims dims_of(const ModelInput& input, const Tensor& value, std::vector<AssumedDim>& assumed) const {
    Dims dims;
    if (!input.shape) {
      if (!value) refuse("the file gives it no shape, so it cannot be generated; give it with --input");
      for (const int64_t size : value.shape())
        dims.push_back(Dim::symbol(fmt::format("{}:{}", input.name, dims.size()), size));
      return dims;
    }
    for (const ModelDim& dim : *input.shape) {
      const auto* symbol = std::get_if<std::string>(&dim);
      const auto found = symbol != nullptr ? sizes_.find(*symbol) : sizes_.end();
      if (symbol != nullptr && found == sizes_.end()) {
        auto entry = std::ranges::find(assumed, *symbol, &AssumedDim::name);
        if (entry == assumed.end()) entry = assumed.insert(entry, {*symbol});
        entry->leading &= dims.empty();
      }
      dims.push_back(symbol == nullptr
                         ? Dim(std::get<int64_t>(dim))
                         : Dim::symbol(*symbol, found == sizes_.end() ? 1 : found->second.first));
    }
    element_count(sizes(dims));
    return dims;
  }

 private:
  std::map<std::string, std::pair<int64_t, std::string>> sizes_;
};

void check_names(const Model& model, const std::vector<GivenInput>& given,
                 const std::map<std::string, int64_t>& dims) {
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> symbols;
  for (const ModelInput& input : model.inputs) {
    inputs.emplace_back(input.name);
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if (const auto* symbol = std::get_if<std::string>(&(*input.shape)[axis])) symbols.emplace_back(*symbol);
    }
  }
  const auto check = [&](const std::string& name, const std::vector<std::string_view>& known,
                         std::string_view what, std::string_view from) {
    if (std::ranges::count(known, name) == 0)
      refuse("{}: it has no {} named {} ({}){}", model.file, what, quote(name), from,
             suggestion(name, known));
  };
  for (const GivenInput& input : given)
    check(input.name, inputs, "input",
          input.source == "literal" ? "from --input" : "from " + printable(input.source));
  for (const auto& entry : dims) check(entry.first, symbols, "symbolic dimension", "from --dim");
}

Tensor generate(const BoundInput& input, uint64_t seed) {
  const DType dtype = input.type.dtype;
  const Shape shape = input.type.shape();
  const uint64_t key = hash_mix(seed, hash_text(input.name));
  if (lower_case(input.name).find("mask") != std::string::npos && !input.index_bound)
    return Tensor::filled(dtype, shape, 1);
  if (is_float(dtype)) return random_tensor(Distribution::normal, dtype, shape, key);
  // Other integers are small and positive, which suits counts and divisors alike.
  const bool from_zero = input.index_bound || dtype == DType::boolean;
  const int64_t choices = dtype == DType::boolean ? 2 : std::max<int64_t>(1, input.index_bound.value_or(9));
  Tensor tensor(dtype, shape);
  with_type(dtype, [&]<typename T>() {
    if constexpr (std::is_integral_v<T>) {
      const uint64_t count = std::min<uint64_t>(choices - 1, std::numeric_limits<T>::max()) + 1;
      uint64_t index = 0;
      for (T& value : tensor.mutable_values<T>())
        value = static_cast<T>(hash_mix(key, index++) % count + (from_zero ? 0 : 1));
    }
  });
  return tensor;
}

/// Follows an index back through what only moves or converts it.
void trace_index(const Graph& graph, ValueId index, int64_t bound, std::map<int, int64_t>& bounds) {
  while (graph.producer(index).is<View>() ||
         (graph.producer(index).is<Map>() && graph.producer(index).as<Map>()->function == Function::cast)) {
    index = graph.producer(index).inputs[0];
  }
  if (const auto* input = graph.producer(index).as<Input>()) {
    int64_t& least = bounds.try_emplace(input->index, bound).first->second;
    least = std::min(least, bound);
  }
}

long double exact_element(const Tensor& tensor, int64_t index) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (is_float(tensor.dtype())) return tensor.double_at(index);
  const int64_t bits = tensor.integer_at(index);
  return tensor.dtype() == DType::uint64 ? static_cast<long double>(static_cast<uint64_t>(bits)) : bits;
}

/// A default gives way to a --dim that asks for another size.
bool has_usable_default(const ModelInput& input, const std::map<std::string, int64_t>& dims) {
  if (!input.default_value) return false;
  const Shape& shape = input.default_value.shape();
  for (size_t axis = 0; input.shape && axis < std::min(shape.size(), input.shape->size()); ++axis) {
    const auto* symbol = std::get_if<std::string>(&(*input.shape)[axis]);
    if (symbol != nullptr && dims.contains(*symbol) && dims.at(*symbol) != shape[axis]) return false;
  }
  return true;
}

}  // namespace

Tensor convert_losslessly(const LoadedValue& value, DType dtype, bool& rounded) {
  if (const auto* literal = std::get_if<Literal>(&value)) return to_tensor(*literal, dtype);
  const auto& tensor = std::get<Tensor>(value);
  if (tensor.dtype() == dtype) return tensor;
  Tensor converted = tensor.cast(dtype);
  const bool may_round = tensor.dtype() == DType::float64 && dtype == DType::float32;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const long double was = exact_element(tensor, i);
    const long double is = exact_element(converted, i);
    if (was == is || (std::isnan(was) && std::isnan(is))) continue;
    if (!may_round || std::isinf(is)) {
      refuse("it is {}, not {}, and converting would change the value {}", name_of(tensor.dtype()),
             name_of(dtype), format_element(tensor, i));
    }
    rounded = true;
  }
  return converted;
}

Inputs::Inputs(const Model& model, const std::vector<GivenInput>& given,
               const std::map<std::string, int64_t>& dims, uint64_t seed, DecisionLog& log)
    : seed_(seed) {
  check_names(model, given, dims);
  Symbols symbols;
  for (const auto& [name, size] : dims) symbols.bind(name, size, "--dim");
  for (const ModelInput& input : model.inputs) {
    BoundInput& bound = inputs_.emplace_back(BoundInput{input.name, {input.dtype}, "generated"});
    const auto found = std::ranges::find(given.rbegin(), given.rend(), input.name, &GivenInput::name);
    if (found == given.rend() && !has_usable_default(input, dims)) continue;
    bound.source = found != given.rend() ? found->source : "default";
    within(fmt::format("{}: input {} ({})", model.file, quote(input.name), printable(bound.source)), [&] {
      bool rounded = false;
      bound.value = convert_losslessly(found != given.rend() ? found->value : input.default_value,
                                       input.dtype, rounded);
      if (rounded)
        log.warn("input-rounded",
                 fmt::format("input {} was rounded from float64 to float32", quote(input.name)));
      symbols.bind(input, bound.value.shape());
    });
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    within(fmt::format("{}: input {}", model.file, quote(inputs_[index].name)), [&] {
      inputs_[index].type.dims = symbols.dims_of(model.inputs[index], inputs_[index].value, assumed_);
    });
  }
}

const Tensor& Inputs::value(size_t index) {
  BoundInput& input = inputs_[index];
  if (!input.value) input.value = generate(input, seed_);
  return input.value;
}

void Inputs::bound_index(size_t index, int64_t bound) { inputs_[index].index_bound = bound; }

std::map<int, int64_t> index_bounds(const Program& program, const Graph& graph) {
  std::map<int, int64_t> bounds;
  for (const Node& node : graph.nodes) {
    for (const RegionId region : regions_of(node)) {
      for (const auto& [parameter, bound] : index_bounds(program, program.regions[region]))
        trace_index(graph, node.inputs[parameter], bound, bounds);
    }
    if (const auto* gather = node.as<Gather>())
      trace_index(graph, node.inputs[1], graph.type(node.inputs[0]).dims[gather->axis].size, bounds);
    const auto* map = node.as<Map>();
    const Constant* limit = map != nullptr && map->function == Function::wrap_index
                                ? constant_behind(graph, node.inputs[1])
                                : nullptr;
    for (int64_t i = 0; limit != nullptr && i < limit->value.count(); ++i)
      trace_index(graph, node.inputs[0], limit->value.integer_at(i), bounds);
  }
  return bounds;
}

}  // namespace graphrun
