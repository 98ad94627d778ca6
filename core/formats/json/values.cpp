#include "core/formats/json/values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/tensor/random.h"

namespace graphrun {
namespace {

Number as_number(const Json& json) {
  if (const auto* number = json.get_if<Number>()) return *number;
  if (const auto* text = json.get_if<std::string>()) {
    using Limits = std::numeric_limits<double>;
    const std::string word = lower_case(*text);
    if (word == "nan") return Limits::quiet_NaN();
    if (word == "inf" || word == "+inf" || word == "infinity") return Limits::infinity();
    if (word == "-inf" || word == "-infinity") return -Limits::infinity();
  }
  json.refuse_as("a number");
}

/// Returns the shape that the first item at each depth implies.
Shape leading_shape(const Json& json) {
  Shape shape;
  for (const auto* list = json.get_if<Json::List>(); list != nullptr;) {
    shape.push_back(static_cast<int64_t>(list->size()));
    list = list->numbers.empty() && !list->rest.empty() ? list->rest[0].get_if<Json::List>() : nullptr;
  }
  element_count(shape);
  return shape;
}

void collect_numbers(const Json& json, std::span<const int64_t> shape, std::vector<Number>& numbers) {
  if (shape.empty()) return numbers.push_back(as_number(json));
  const auto* list = json.get_if<Json::List>();
  if (list == nullptr) json.refuse_as(fmt::format("a list of {}, like the first row", shape[0]));
  if (std::cmp_not_equal(list->size(), shape[0])) {
    inside({.line = json.line},
           [&] { refuse("the rows differ in length: one has {}, the first {}", list->size(), shape[0]); });
  }
  if (shape.size() == 1 && list->rest.empty()) {
    numbers.insert(numbers.end(), list->numbers.begin(), list->numbers.end());
  } else {
    for_each_item(json, [&](const Json& item) { collect_numbers(item, shape.subspan(1), numbers); });
  }
}

/// A tensor's object may declare these beside its elements.
struct Declared {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
};

Tensor listed_tensor(const Json& json, const Declared& declared) {
  Literal data = required_field(json, "data", as_literal);
  if (declared.shape && data.shape != *declared.shape) {
    if (data.shape.size() > 1) {
      refuse("\"data\" is nested as {}, but \"shape\" is {}", to_string(data.shape),
             to_string(*declared.shape));
    }
    const int64_t count = element_count(*declared.shape);
    if (count != std::ssize(data.numbers)) {
      refuse("the shape {} takes {}, but \"data\" has {}", to_string(*declared.shape),
             count_of(count, "number"), data.numbers.size());
    }
    data.shape = *declared.shape;
  }
  return to_tensor(data, declared.dtype ? *declared.dtype : natural_dtype(data));
}

/// Returns the type and shape of a tensor whose elements are not listed.
std::pair<DType, Shape> generated_type(const Declared& declared) {
  if (!declared.shape) refuse("\"shape\" is missing");
  const DType dtype = declared.dtype.value_or(DType::float32);
  check_expansion(byte_size(dtype, *declared.shape));
  return {dtype, *declared.shape};
}

Tensor filled_tensor(const Json& json, const Declared& declared) {
  const auto [dtype, shape] = generated_type(declared);
  const Tensor element = to_tensor({{}, {required_field(json, "fill", as_number)}}, dtype);
  return Tensor::deferred(dtype, shape, [=] {
    Tensor tensor(dtype, shape);
    with_type(dtype,
              [&]<typename T>() { std::ranges::fill(tensor.mutable_values<T>(), element.values<T>()[0]); });
    return tensor;
  });
}

Distribution as_distribution(const Json& json) {
  const std::string word = lower_case(as_string(json));
  if (word == "normal") return Distribution::normal;
  if (word == "uniform") return Distribution::uniform;
  json.refuse_as(R"("normal" or "uniform")");
}

Tensor drawn_tensor(const Json& json, const Declared& declared, std::string_view name) {
  const auto [dtype, shape] = generated_type(declared);
  check_expansion(byte_size(DType::float32, shape));
  const std::optional<int64_t> seed = optional_field(json, "seed", as_integer);
  const Distribution distribution = required_field(json, "random", as_distribution);
  const uint64_t key = seed ? static_cast<uint64_t>(*seed) : hash_text(name);
  const double scale = optional_field(json, "scale", as_finite).value_or(1);
  constexpr double farthest_normal = 5.77;  // It comes from the least uniform number, 2^-24.
  if (is_float(dtype) && !holds(dtype == DType::float64 ? DType::float32 : dtype,
                                scale * (distribution == Distribution::normal ? farthest_normal : 1))) {
    refuse("at the scale {}, random {} elements can overflow", scale, name_of(dtype));
  }
  return Tensor::deferred(dtype, shape,
                          [=] { return random_tensor(distribution, dtype, shape, key, scale); });
}

Tensor file_tensor(const Json& json, const Declared& declared, WeightFiles& weights) {
  Tensor tensor =
      weights.tensor(required_field(json, "file", as_name), optional_field(json, "key", as_string));
  const DType dtype = declared.dtype.value_or(tensor.dtype());
  const Shape shape = declared.shape.value_or(tensor.shape());
  if (dtype != tensor.dtype() || shape != tensor.shape()) {
    refuse("it is declared as {}, but the file holds {}", describe(dtype, shape), describe(tensor));
  }
  return tensor;
}

/// Returns the one key that says where the elements come from.
std::string_view form_of(const Json& json) {
  check_keys(json, tensor_keys);
  std::vector<std::string_view> forms = {"data", "fill", "random", "file"};
  std::erase_if(forms, [&](std::string_view key) { return json.find(key) == nullptr; });
  if (forms.empty()) refuse(R"(a tensor needs one of "data", "fill", "random" and "file")");
  if (forms.size() > 1) refuse(R"(a tensor cannot have both "{}" and "{}")", forms[0], forms[1]);
  for (const auto& [key, form] : {std::pair("scale", "random"), {"seed", "random"}, {"key", "file"}}) {
    if (json.find(key) != nullptr && forms[0] != form) refuse(R"("{}" goes only with "{}")", key, form);
  }
  return forms[0];
}

bool has_string(const Json& json, std::string_view key) {
  const Json* field = json.find(key);
  return field != nullptr && field->get_if<std::string>() != nullptr;
}

void write_tensor(AtomicFile& file, const Tensor& tensor) {
  constexpr size_t block_size = 1 << 16;
  std::string text = fmt::format(R"({{"dtype": "{}", "shape": [{}], "data": [)", name_of(tensor.dtype()),
                                 fmt::join(tensor.shape(), ", "));
  for (int64_t index = 0; index < tensor.count(); ++index) {
    if (index > 0) text += ", ";
    text += json_element(tensor, index);
    if (text.size() >= block_size) file.write(std::exchange(text, {}));
  }
  file.write(text + "]}");
}

}  // namespace

Literal as_literal(const Json& json) {
  Literal literal{leading_shape(json)};
  collect_numbers(json, literal.shape, literal.numbers);
  return literal;
}

DType as_dtype(const Json& json) {
  return json.get_if<Number>() != nullptr ? dtype_from_onnx(as_integer(json)) : parse_dtype(as_string(json));
}

Tensor as_tensor(const Json& json, const TensorContext& context) {
  if (json.get_if<Json::Object>() == nullptr) {
    const Literal literal = as_literal(json);
    return to_tensor(literal, context.dtype.value_or(natural_dtype(literal)));
  }
  const std::string_view form = form_of(json);
  Declared declared{optional_field(json, "dtype", as_dtype), optional_field(json, "shape", as_shape)};
  if (form == "file") return file_tensor(json, declared, context.weights);
  if (!declared.dtype) declared.dtype = context.dtype;
  if (form == "data") return listed_tensor(json, declared);
  return form == "fill" ? filled_tensor(json, declared) : drawn_tensor(json, declared, context.name);
}

LoadedValue as_value(const Json& json, const TensorContext& context) {
  if (json.get_if<Json::Object>() == nullptr) return as_literal(json);
  return as_tensor(json, context);
}

std::vector<NamedValue> as_values(const Json& json, WeightFiles& weights) {
  std::vector<NamedValue> values;
  const auto add = [&](const std::string& name, const Json& value) {
    inside({"", name, value.line}, [&] { values.push_back({name, as_value(value, {weights, name})}); });
  };
  // Values may be named "shape" or "data", so only a word such as "float32" shows that this is one tensor.
  if (json.get_if<Json::Object>() == nullptr || has_string(json, "dtype") || has_string(json, "random") ||
      has_string(json, "file")) {
    add("", json);
    return values;
  }
  if (json.find("nodes") != nullptr && json.find("outputs") != nullptr) refuse("it is a graph, not values");
  for (const auto& [name, value] : as_object(json)) {
    const bool remark = (name == "doc" || name == "$schema") && value.get_if<std::string>() != nullptr;
    if (!remark) add(name, value);
  }
  return values;
}

std::string json_element(const Tensor& tensor, int64_t index) {
  std::string text = format_element(tensor, index);
  if (!is_float(tensor.dtype())) return text;
  const double value = tensor.double_at(index);
  if (!std::isfinite(value)) return '"' + text + '"';
  // A float is read by way of a double, and rounding twice can move its shortest spelling.
  double read = 0;
  std::from_chars(text.data(), text.data() + text.size(), read);
  if (static_cast<float>(read) != static_cast<float>(value)) text = fmt::to_string(value);
  // Without a point, -0 would be an integer and lose its sign.
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void write_json_values(AtomicFile& file, const NamedTensors& values) {
  file.write("{");
  for (const NamedTensor& value : values) {
    file.write(fmt::format("{}\n  {}: ", &value == values.data() ? "" : ",", json_string(value.name)));
    write_tensor(file, value.tensor);
  }
  file.write("\n}\n");
}

}  // namespace graphrun
