#include "core/formats/json/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/base/overloaded.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

std::string summary(const Json& json) {
  using std::string;
  constexpr size_t longest_shown = 40;
  return match(
      json.value, [](std::monostate) { return string("null"); },
      [](const Number& number) { return std::visit([](auto x) { return fmt::to_string(x); }, number); },
      [](const string& text) {
        return text.size() > longest_shown ? "a string" : "the string " + quote(text);
      },
      [](const Json::List&) { return string("a list"); },
      [](const Json::Object&) { return string("an object"); });
}

}  // namespace

const Json* Json::find(std::string_view key) const {
  const auto* object = get_if<Object>();
  if (object == nullptr) return nullptr;
  const auto member = std::ranges::find(*object, key, &Member::key);
  return member == object->end() || member->value.is_null() ? nullptr : &member->value;
}

void Json::refuse_as(std::string_view wanted) const {
  throw LineError({Fault::bad_input, fmt::format("expected {}, not {}", wanted, summary(*this))}, line);
}

const Json::Object& as_object(const Json& json) {
  if (const auto* object = json.get_if<Json::Object>()) return *object;
  json.refuse_as("an object");
}

std::string as_string(const Json& json) {
  if (const auto* text = json.get_if<std::string>()) return *text;
  json.refuse_as("a string");
}

std::string as_name(const Json& json) {
  if (const auto* text = json.get_if<std::string>(); text != nullptr && !text->empty()) return *text;
  json.refuse_as("a name");
}

int64_t as_integer(const Json& json) {
  const auto* number = json.get_if<Number>();
  if (number == nullptr || std::holds_alternative<bool>(*number) || !holds(DType::int64, *number)) {
    json.refuse_as("a whole number");
  }
  return std::visit([](auto x) { return static_cast<int64_t>(x); }, *number);
}

int64_t as_integer_in(const Json& json, int64_t least, int64_t most) {
  const int64_t number = as_integer(json);
  if (number < least || number > most)
    json.refuse_as(fmt::format("a whole number from {} to {}", least, most));
  return number;
}

double as_finite(const Json& json) { return as_number_in(json, -DBL_MAX, DBL_MAX, "a finite number"); }

double as_number_in(const Json& json, double least, double most, std::string_view wanted) {
  const auto* number = json.get_if<Number>();
  const double value =
      number == nullptr ? NAN : std::visit([](auto x) { return static_cast<double>(x); }, *number);
  if (!(value >= least && value <= most)) json.refuse_as(wanted);
  return value;
}

bool as_bool(const Json& json) {
  const auto* number = json.get_if<Number>();
  if (number == nullptr || !holds(DType::boolean, *number)) json.refuse_as("true or false");
  return std::visit([](auto x) { return static_cast<bool>(x); }, *number);
}

Shape as_shape(const Json& json) {
  Shape shape = list_of(as_integer)(json);
  element_count(shape);
  return shape;
}

void check_key(const Json::Member& member, std::span<const JsonKey> known) {
  const std::string_view key = member.key;
  if (std::ranges::count(known, key, &JsonKey::name) > 0 || key == "doc" || key == "$schema") return;
  std::vector<std::string_view> names;
  for (const JsonKey& entry : known) names.push_back(entry.name);
  std::string hint = suggestion(key, names);
  if (hint.empty()) {
    for (const std::string_view name : names)
      hint += fmt::format("{} {}", hint.empty() ? "; the keys here are" : ",", name);
  }
  throw LineError({Fault::bad_input, "unknown key " + quote(key) + hint}, member.value.line);
}

void check_keys(const Json& object, std::span<const JsonKey> known) {
  for (const Json::Member& member : as_object(object)) check_key(member, known);
}

}  // namespace graphrun
