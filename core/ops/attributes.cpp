#include "core/ops/attributes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.h"

namespace graphrun::ops {
namespace {

[[noreturn]] void refuse_kind(std::string_view name, std::string_view kind) {
  refuse("the attribute {} must be {}", quote(name), kind);
}

std::string place_of(std::string_view name) { return "the attribute " + quote(name); }

}  // namespace

Tensor Attributes::numbers(std::string_view name, DType dtype, std::string_view kind, bool single) const {
  if (!has(name)) return {};
  const auto* literal = std::get_if<Literal>(node_.attribute(name));
  const auto fits = [&](const Number& number) { return holds(dtype, number); };
  if (literal == nullptr || literal->shape.size() > 1 || (single && literal->numbers.size() != 1) ||
      !std::ranges::all_of(literal->numbers, fits)) {
    refuse_kind(name, kind);
  }
  return to_tensor(*literal, dtype);
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  const Tensor value = numbers(name, DType::int64, "a whole number", true);
  return value ? value.integer_at(0) : fallback;
}

double Attributes::real(std::string_view name, double fallback) const {
  const Tensor value = numbers(name, DType::float64, "a number", true);
  return value ? value.double_at(0) : fallback;
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  const Tensor value = numbers(name, DType::int64, "true, false, 1 or 0", true);
  return value ? value.integer_at(0) != 0 : fallback;
}

std::optional<Shape> Attributes::integers(std::string_view name) const {
  const Tensor value = numbers(name, DType::int64, "a list of whole numbers", false);
  if (!value) return std::nullopt;
  const auto values = value.values<int64_t>();
  return Shape(values.begin(), values.end());
}

std::vector<double> Attributes::reals(std::string_view name) const {
  const Tensor value = numbers(name, DType::float64, "a list of numbers", false);
  if (!value) return {};
  return {value.values<double>().begin(), value.values<double>().end()};
}

std::string_view Attributes::text(std::string_view name) const {
  if (!has(name)) return {};
  const auto* given = std::get_if<std::string>(node_.attribute(name));
  if (given == nullptr) refuse_kind(name, "a string");
  return *given;
}

std::optional<Strings> Attributes::texts(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  const auto* literal = std::get_if<Literal>(node_.attribute(name));
  if (literal != nullptr && literal->numbers.empty()) return std::nullopt;
  if (const auto* one = std::get_if<std::string>(node_.attribute(name))) return Strings{*one};
  const auto* given = std::get_if<Strings>(node_.attribute(name));
  if (given == nullptr) refuse_kind(name, "a list of strings");
  return *given;
}

std::string_view Attributes::choice(std::string_view name,
                                    std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return *choices.begin();
  const auto* text = std::get_if<std::string>(node_.attribute(name));
  if (text != nullptr && std::ranges::count(choices, *text) > 0) return *text;
  const std::string given = text != nullptr ? ", not " + quote(*text) + suggestion(*text, choices) : "";
  refuse_kind(name, fmt::format("one of \"{}\"{}", fmt::join(choices, "\", \""), given));
}

DType Attributes::dtype(std::string_view name, DType fallback) const {
  if (!has(name)) return fallback;
  if (const auto* text = std::get_if<std::string>(node_.attribute(name))) {
    return within(place_of(name), [&] { return parse_dtype(*text); });
  }
  const Tensor number = numbers(name, DType::int64, "a type's name, or ONNX's number for it", true);
  return within(place_of(name), [&] { return dtype_from_onnx(number.integer_at(0)); });
}

std::optional<DType> Attributes::optional_dtype(std::string_view name) const {
  if (!has(name) || (std::holds_alternative<Literal>(*node_.attribute(name)) && integer(name) == 0))
    return std::nullopt;
  return dtype(name);
}

Tensor Attributes::tensor(std::string_view name, std::optional<DType> literal_type) const {
  if (!has(name)) return {};
  if (const auto* value = std::get_if<Tensor>(node_.attribute(name))) return *value;
  const auto* literal = std::get_if<Literal>(node_.attribute(name));
  if (literal == nullptr) refuse_kind(name, "a tensor or a literal");
  const DType type = literal_type.value_or(natural_dtype(*literal));
  return within(place_of(name), [&] { return to_tensor(*literal, type); });
}

}  // namespace graphrun::ops
