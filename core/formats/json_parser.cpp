// The parts of json.h that need nlohmann/json.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/detect.h"
#include "core/formats/json.h"
#include "core/formats/json_text.h"

namespace graphrun {
namespace {

/// An iterator that publishes how far the parser has read, which the SAX events do not tell.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  const char** position;

  char operator*() const { return **position; }
  bool operator==(const Cursor& other) const { return *position == *other.position; }
  Cursor& operator++() {
    ++*position;
    return *this;
  }
};

/// The library's message, without its error number, its position and the bulk of a long token.
/// `rest` starts at the byte that it stumbled on.
std::string cause_of(std::string_view message, std::string_view rest) {
  if (message.find("UTF-8") != std::string_view::npos) return "the text is not UTF-8; save it as UTF-8";
  const size_t dash = message.find(" - ");
  const size_t start = dash != std::string_view::npos ? dash + 3 : message.find(' ') + 1;
  const std::string_view cause = message.substr(start, message.find("; last read") - start);
  if (cause.ends_with("after backslash")) return R"(a backslash in a string must be doubled, as in "a\\b")";
  if (cause.find(" literal; expected '") != std::string_view::npos &&
      cause.find(':') == std::string_view::npos)
    return "a comma is missing before this";
  if (cause != "invalid literal") return printable(cause.substr(0, 120));
  if (rest.starts_with("/*")) return "the comment is not closed";
  if (rest.starts_with('(')) return "a list goes in [square brackets]";
  if (rest.starts_with("\u2212")) return "that minus is a typographic one; use -";
  // The parser takes the n of "nan" for the start of null.
  if (rest.starts_with("an") || lower_case(rest.substr(0, 3)) == "inf" ||
      lower_case(rest.substr(0, 3)) == "nan")
    return "write NaN, Infinity or -Infinity; other names and strings need \"double quotes\"";
  if (rest.starts_with('.') || rest.starts_with('+'))
    return "a number must start with a digit or a minus, as in 0.5";
  if (rest.starts_with("\u201c") || rest.starts_with("\u201d"))
    return "the quotes are curly; use \"straight\" ones";
  for (const std::string_view word : {"true", "false", "null", "none"}) {
    if (lower_case(rest.substr(0, word.size())) == word) return "write true, false and null, in lower case";
  }
  return "expected a value; names and strings need \"double quotes\"";
}

class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view contents) : source_(make_strict(contents)) {}

  Json build() {
    if (const size_t zero = source_.text.find('\0'); zero != std::string::npos) {
      position_ += zero + 1;
      refuse_at(
          line(),
          "it holds a zero byte, so it is either UTF-16 or UTF-32 without a byte-order mark, or not text; "
          "save it as UTF-8");
    }
    const char* end = begin_ + source_.text.size();
    nlohmann::json::sax_parse(Cursor{&position_}, Cursor{&end}, this);
    return std::move(root_);
  }

  // The SAX interface.
  bool null() { return add({std::monostate(), line()}); }
  bool boolean(bool value) { return add_number(value); }
  bool number_integer(int64_t value) { return add_number(value); }
  bool number_unsigned(uint64_t value) {
    return add_number(std::in_range<int64_t>(value) ? Number(static_cast<int64_t>(value)) : Number(value));
  }
  bool number_float(double value, const std::string& /*token*/) {
    const bool stands_in = next_non_finite_ < source_.non_finite.size() &&
                           begin_ + source_.non_finite[next_non_finite_].offset < position_;
    return add_number(stands_in ? source_.non_finite[next_non_finite_++].value : value);
  }
  bool string(const std::string& text) { return add({text, line()}); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { GRAPHRUN_UNREACHABLE(); }
  bool start_array(size_t /*count*/) { return open({Json::List(), line()}); }
  bool start_object(size_t /*count*/) { return open({Json::Object(), line()}); }
  bool key(const std::string& text) {
    std::get<Json::Object>(open_.back().value).push_back({text, {}});
    return true;
  }
  bool end_array() { return close(); }
  bool end_object() {
    check_unique_keys(std::get<Json::Object>(open_.back().value));
    return close();
  }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view read(begin_, std::max(begin_, position_ - 1));
    const size_t column = read.size() - (read.rfind('\n') + 1) + 1;
    refuse_at(line(),
              fmt::format("invalid JSON at column {}: {}", column,
                          cause_of(error.what(), std::string_view(source_.text).substr(read.size()))));
  }

 private:
  [[noreturn]] static void refuse_at(int line, const std::string& message) {
    throw LineError({Fault::bad_input, message}, line);
  }

  /// The last byte read is left out: after a number, it is the first of what follows.
  int line() {
    for (; counted_ + 1 < position_; ++counted_) line_ += *counted_ == '\n' ? 1 : 0;
    return line_;
  }

  bool add(Json json) {
    if (open_.empty()) {
      root_ = std::move(json);
    } else if (auto* list = std::get_if<Json::List>(&open_.back().value)) {
      list->rest.push_back(std::move(json));
    } else {
      std::get<Json::Object>(open_.back().value).back().value = std::move(json);
    }
    return true;
  }

  bool add_number(Number number) {
    auto* list = open_.empty() ? nullptr : std::get_if<Json::List>(&open_.back().value);
    if (list == nullptr || !list->rest.empty()) return add({number, line()});
    list->numbers.push_back(number);
    return true;
  }

  bool open(Json json) {
    if (open_.size() == limits::json_depth) {
      refuse_at(json.line, fmt::format("lists and objects are nested more than {} deep", limits::json_depth));
    }
    open_.push_back(std::move(json));
    return true;
  }

  bool close() {
    Json json = std::move(open_.back());
    open_.pop_back();
    return add(std::move(json));
  }

  void check_unique_keys(const Json::Object& object) {
    keys_.clear();
    for (const Json::Member& member : object) keys_.emplace_back(member.key, member.value.line);
    std::ranges::sort(keys_);
    const auto first = std::ranges::adjacent_find(keys_, {}, &Key::first);
    if (first == keys_.end()) return;
    refuse_at(first[1].second,
              fmt::format("the key {} is given twice, first on line {}", quote(first->first), first->second));
  }

  using Key = std::pair<std::string_view, int>;

  const StrictJson source_;
  const char* const begin_ = source_.text.data();
  const char* position_ = begin_;
  const char* counted_ = begin_;
  int line_ = 1;
  size_t next_non_finite_ = 0;
  std::vector<Json> open_;  ///< The lists and objects that have not ended, outermost first.
  std::vector<Key> keys_;
  Json root_;
};

}  // namespace

Json parse_json_file(std::string_view contents) {
  if (detect_format(contents) != Format::json) refuse("it is not JSON");
  return parse_json(contents);
}

Json parse_json(std::string_view contents) { return TreeBuilder(contents).build(); }

std::string json_string(std::string_view text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    refuse("the name {} is not valid UTF-8", quote(text));
  }
}

}  // namespace graphrun
