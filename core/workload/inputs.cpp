#include "core/workload/inputs.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/workload/value_range.h"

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

std::vector<std::string_view> symbols_of(const Model& model) {
  std::vector<std::string_view> symbols;
  for (const ModelInput& input : model.inputs) {
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if (const auto* symbol = std::get_if<std::string>(&(*input.shape)[axis])) symbols.emplace_back(*symbol);
    }
  }
  return symbols;
}

/// Returns the terms of a symbol such as "past + sequence" or "past + 1", which is how exporters name the
/// length of a mask. There are none unless the symbol is a sum of numbers and `known` symbols.
std::vector<ModelDim> terms_of(const std::string& symbol, std::span<const std::string_view> known) {
  std::vector<ModelDim> terms;
  for (const auto part : std::views::split(symbol, '+')) {
    std::string term(part.begin(), part.end());
    std::erase(term, ' ');
    uint32_t number = 0;
    const auto [end, problem] = std::from_chars(term.data(), term.data() + term.size(), number);
    const bool numeric = problem == std::errc() && end == term.data() + term.size();
    if (!numeric && std::ranges::count(known, term) == 0) return {};
    terms.push_back(numeric ? ModelDim(int64_t{number}) : ModelDim(term));
  }
  return terms.size() > 1 ? terms : std::vector<ModelDim>();
}

/// Returns the size that a symbol such as "128" suggests. Exporters write such names for free dimensions.
std::optional<int64_t> size_in_name(const std::string& symbol) {
  int64_t size = 0;
  const auto [end, problem] = std::from_chars(symbol.data(), symbol.data() + symbol.size(), size);
  const bool numeric = problem == std::errc() && end == symbol.data() + symbol.size();
  return numeric && size > 0 ? std::optional(size) : std::nullopt;
}

/// Records the size of each symbol, and the flag or input that bound it.
class Symbols {
 public:
  Symbols(const Model& model, const DimSizes& dims, const DimSizes& guesses)
      : known_(symbols_of(model)), strict_(model.strict_symbols), dims_(dims), guesses_(guesses) {
    for (const auto& [name, size] : dims) bind(name, size, "--dim");
  }

  /// The first size of a symbol is the one that generated inputs take.
  void bind(const std::string& name, int64_t size, const std::string& by) {
    const auto [entry, fresh] = sizes_.try_emplace(name, size, by);
    if (entry->second.first != size && (strict_ || dims_.contains(name)))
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
      const int64_t size = size_of(dim, dims.empty(), assumed);
      const int64_t actual = value ? value.shape()[dims.size()] : size;
      if (symbol == nullptr || size_in_name(*symbol) == actual) {
        dims.emplace_back(actual);
      } else {
        // Equal symbols are taken for equal sizes, so each further size of a name is a symbol of its own.
        dims.push_back(Dim::symbol(actual == size ? *symbol : fmt::format("{}={}", *symbol, actual), actual));
      }
    }
    element_count(sizes(dims));
    return dims;
  }

 private:
  int64_t size_of(const ModelDim& dim, bool leading, std::vector<AssumedDim>& assumed) const {
    if (const auto* size = std::get_if<int64_t>(&dim)) return *size;
    const auto& symbol = std::get<std::string>(dim);
    if (const auto found = sizes_.find(symbol); found != sizes_.end()) return found->second.first;
    if (const std::optional<int64_t> size = size_in_name(symbol)) return *size;
    if (const std::vector<ModelDim> terms = terms_of(symbol, known_); !terms.empty()) {
      int64_t sum = 0;
      for (const ModelDim& term : terms) sum = checked_add(sum, size_of(term, leading, assumed));
      return sum;
    }
    auto entry = std::ranges::find(assumed, symbol, &AssumedDim::name);
    if (entry == assumed.end())
      entry = assumed.insert(entry, {symbol, guesses_.contains(symbol) ? guesses_.at(symbol) : 1});
    entry->leading &= leading;
    return entry->size;
  }

  std::vector<std::string_view> known_;
  bool strict_;
  const DimSizes& dims_;
  const DimSizes& guesses_;
  std::map<std::string, std::pair<int64_t, std::string>> sizes_;
};

void check_names(const Model& model, const std::vector<GivenInput>& given, const DimSizes& dims) {
  std::vector<std::string_view> inputs;
  for (const ModelInput& input : model.inputs) inputs.emplace_back(input.name);
  std::vector<std::string_view> symbols = symbols_of(model);
  for (auto* names : {&inputs, &symbols}) std::ranges::sort(*names);
  const auto check = [&](const std::string& name, const std::vector<std::string_view>& known,
                         std::string_view what, std::string_view from) {
    if (!std::ranges::binary_search(known, std::string_view(name)))
      refuse("{}: it has no {} named {} ({}){}", model.file, what, quote(name), from,
             suggestion(name, known));
  };
  for (const GivenInput& input : given)
    check(input.name, inputs, "input",
          input.source == "literal" ? "from --input" : "from " + printable(input.source));
  for (const auto& entry : dims) check(entry.first, symbols, "symbolic dimension", "from --dim");
}

/// A default gives way to a --dim that asks for another size.
bool has_usable_default(const ModelInput& input, const DimSizes& dims) {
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

Inputs::Inputs(const Model& model, const std::vector<GivenInput>& given, const DimSizes& dims, uint64_t seed,
               DecisionLog& log, const DimSizes& guesses)
    : seed_(seed) {
  check_names(model, given, dims);
  Symbols symbols(model, dims, guesses);
  std::unordered_map<std::string_view, const GivenInput*> last_given;
  for (const GivenInput& input : given) last_given[input.name] = &input;
  for (const ModelInput& input : model.inputs) {
    BoundInput& bound = inputs_.emplace_back(BoundInput{input.name, {input.dtype}, "generated"});
    const GivenInput* found = last_given[input.name];
    if (found == nullptr && !has_usable_default(input, dims)) continue;
    bound.source = found != nullptr ? found->source : "default";
    within(fmt::format("{}: input {} ({})", model.file, quote(input.name), printable(bound.source)), [&] {
      bool rounded = false;
      bound.value =
          convert_losslessly(found != nullptr ? found->value : input.default_value, input.dtype, rounded);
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
  if (!input.value) input.value = generate_input(input, inputs_, seed_);
  return input.value;
}

}  // namespace graphrun
