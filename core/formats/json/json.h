// Every JSON file is read into this tree, which remembers its lines. The functions below take it apart.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/formats/json/keys.h"
#include "core/formats/problems.h"
#include "core/tensor/literal.h"

namespace graphrun {

struct Json {
  struct Member;
  using Object = std::vector<Member>;

  /// The numbers that a list starts with are packed, since a tensor's data is nothing else.
  struct List {
    std::vector<Number> numbers;
    std::vector<Json> rest;

    size_t size() const { return numbers.size() + rest.size(); }
  };

  std::variant<std::monostate, Number, std::string, List, Object> value;
  int line = 0;

  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&value);
  }

  bool is_null() const { return value.index() == 0; }

  /// Returns an object's member. It returns null if the member is absent or `null`, or if this is no object.
  const Json* find(std::string_view key) const;

  /// Refuses this value, at its line: "expected WANTED, not ...".
  [[noreturn]] void refuse_as(std::string_view wanted) const;
};

struct Json::Member {
  std::string key;
  Json value;
};

/// Accepts the relaxed syntax of docs/reference/format.md. Refuses duplicate keys, and too deep a nesting.
Json parse_json(std::string_view contents);

/// Parses a whole file. If the file is not JSON, the error says what it is: empty, or a Git LFS pointer.
Json parse_json_file(std::string_view contents);

/// Returns `text` as a JSON string. Refuses invalid UTF-8.
std::string json_string(std::string_view text);

// Each of these refuses a value of another kind.
const Json::Object& as_object(const Json& json);
std::string as_string(const Json& json);
std::string as_name(const Json& json);  ///< A name is a string that is not empty.
int64_t as_integer(const Json& json);   ///< 4.0 counts as 4.
int64_t as_integer_in(const Json& json, int64_t least, int64_t most);
double as_finite(const Json& json);
double as_number_in(const Json& json, double least, double most, std::string_view wanted);
bool as_bool(const Json& json);
Shape as_shape(const Json& json);

/// Refuses a key that is not `known`, naming the nearest. `doc` and `$schema` are always allowed.
void check_key(const Json::Member& member, std::span<const JsonKey> known);
void check_keys(const Json& object, std::span<const JsonKey> known);

/// Calls `visit` with each item. A value that is not a list counts as a list of one.
template <typename Visit>
void for_each_item(const Json& json, Visit&& visit) {
  const auto* list = json.get_if<Json::List>();
  if (list == nullptr) return visit(json);
  for (const Number& number : list->numbers) visit(Json{number, json.line});
  for (const Json& item : list->rest) visit(item);
}

/// Calls `read` with each item of the list `key`, if there is one. An error names the key and the line.
template <typename Read>
void for_each_in(const Json& object, std::string_view key, const Read& read) {
  const Json* list = object.find(key);
  if (list != nullptr)
    for_each_item(*list, [&](const Json& item) { inside({"", key, item.line}, [&] { read(item); }); });
}

/// Turns a function that reads one item into a function that reads a list of items.
template <typename Read>
auto list_of(Read read) {
  return [read](const Json& json) {
    std::vector<std::invoke_result_t<Read, Json>> items;
    for_each_item(json, [&](const Json& item) { items.push_back(read(item)); });
    return items;
  };
}

/// Returns `read(object[key])` if the key is present. An error names the key.
template <typename Read>
auto optional_field(const Json& object, std::string_view key, Read&& read) {
  std::optional<std::invoke_result_t<Read, Json>> result;
  if (const Json* field = object.find(key)) inside({"", key, field->line}, [&] { result = read(*field); });
  return result;
}

template <typename Read>
auto required_field(const Json& object, std::string_view key, Read&& read) {
  auto result = optional_field(object, key, read);
  if (!result) refuse("\"{}\" is missing", key);
  return std::move(*result);
}

/// An absent field gives an empty string or list.
template <typename Read>
auto field_or_empty(const Json& object, std::string_view key, Read&& read) {
  return optional_field(object, key, read).value_or(std::invoke_result_t<Read, Json>());
}

}  // namespace graphrun
