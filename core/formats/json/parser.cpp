// Parses JSON text, as people and their editors save it, into the tree of json.h.
#include <fmt/format.h>
#include <simdutf.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/detect.h"
#include "core/formats/json/json.h"

namespace graphrun {
namespace {

constexpr size_t none = std::string::npos;

struct StrictJson {
  /// A NonFinite marks a bare NaN or Infinity, as Python writes them. The text has a zero in its place.
  struct NonFinite {
    size_t offset;
    double value;
  };

  std::string text;  ///< Comments and trailing commas are blanked, so lines and columns still hold.
  std::vector<NonFinite> non_finite;
};

template <typename Unit, size_t (*convert)(const Unit*, size_t, char*)>
std::string transcode(std::string_view text, bool big_endian) {
  if (text.size() % sizeof(Unit) != 0) refuse("its UTF-{} text is cut short", 8 * sizeof(Unit));
  // simdutf takes aligned units, and takes those of UTF-32 only in the machine's byte order.
  std::vector<Unit> units(text.size() / sizeof(Unit));
  char* const bytes = reinterpret_cast<char*>(units.data());
  for (size_t at = 0; at < text.size(); ++at) bytes[big_endian ? at ^ (sizeof(Unit) - 1) : at] = text[at];
  std::string result(units.size() * (sizeof(Unit) + 1), '\0');
  result.resize(convert(units.data(), units.size(), result.data()));
  if (result.empty() && !text.empty()) refuse("its text is not valid UTF-{}", 8 * sizeof(Unit));
  return result;
}

/// The byte-order mark gives the encoding. Text without a mark is UTF-8.
std::string to_utf8(std::string_view text) {
  const simdutf::encoding_type encoding = simdutf::BOM::check_bom(text.data(), text.size());
  text.remove_prefix(simdutf::BOM::bom_byte_size(encoding));
  if (encoding == simdutf::UTF16_LE || encoding == simdutf::UTF16_BE)
    return transcode<char16_t, simdutf::convert_utf16_to_utf8>(text, encoding == simdutf::UTF16_BE);
  if (encoding == simdutf::UTF32_LE || encoding == simdutf::UTF32_BE)
    return transcode<char32_t, simdutf::convert_utf32_to_utf8>(text, encoding == simdutf::UTF32_BE);
  return std::string(text);
}

void convert_lone_returns(std::string& text) {
  for (size_t at = text.find('\r'); at != none; at = text.find('\r', at + 1)) {
    if (text[at + 1] != '\n') text[at] = '\n';
  }
}

// The functions below that return an offset start at `at`, and return the offset of the last byte they took.

size_t skip_string(const std::string& text, size_t at) {
  do {
    at += text[at] == '\\' ? 2 : 1;
  } while (at < text.size() && text[at] != '"');
  return at;
}

/// A block comment that never ends is left for the parser to refuse, with the rest of the text.
size_t blank_comment(std::string& text, size_t at) {
  size_t end = at + 1;
  if (text[at] == '#' || text[at + 1] == '/') {
    end = std::min(text.find('\n', at), text.size());
  } else {
    end = text[at + 1] == '*' ? text.find("*/", at + 2) : none;
    if (end == none) return text.size();
    end += 2;
  }
  std::replace_if(text.data() + at, text.data() + end, [](char c) { return c != '\n'; }, ' ');
  return end - 1;
}

/// Text from a web page or an input method has spaces that look like any other, or like nothing.
bool blank_unusual_space(std::string& text, size_t at) {
  for (const std::string_view space : {"\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"}) {
    if (text.compare(at, space.size(), space) != 0) continue;
    text.replace(at, space.size(), space.size(), ' ');
    return true;
  }
  return false;
}

size_t replace_non_finite(StrictJson& json, size_t at) {
  using Limits = std::numeric_limits<double>;
  const bool nan = json.text[at] == 'N';
  const std::string_view word = nan ? "NaN" : "Infinity";
  const size_t end = json.text.find_first_of(",]}/# \t\r\n", at);
  if (json.text.compare(at, end - at, word) != 0) return std::min(end, json.text.size()) - 1;
  const double infinity = at > 0 && json.text[at - 1] == '-' ? -Limits::infinity() : Limits::infinity();
  json.non_finite.push_back({at, nan ? Limits::quiet_NaN() : infinity});
  json.text.replace(at, word.size(), "0.000000", word.size());
  return at + word.size() - 1;
}

/// Returns the strict UTF-8 text that nlohmann/json takes.
StrictJson make_strict(std::string_view contents) {
  StrictJson json{to_utf8(contents)};
  std::string& text = json.text;
  convert_lone_returns(text);
  size_t comma = none;  // It is set while the last token is a comma that follows a value.
  char previous = ',';
  int64_t listed_objects = 0;  // They are counted here, since a parsed object is far larger than its text.
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == ' ' || c == '\n' || c == '\r' || c == '\t') continue;
    if (static_cast<uint8_t>(c) >= 0x80 && blank_unusual_space(text, at)) continue;
    if (c == '/' || c == '#') {
      at = blank_comment(text, at);
      continue;
    }
    const bool starts_value = previous == ',' || previous == '[' || previous == '{' || previous == ':';
    if ((c == ']' || c == '}') && comma != none) text[comma] = ' ';
    comma = c == ',' && !starts_value ? at : none;
    if (c == '{' && (previous == ',' || previous == '[') && ++listed_objects > limits::nodes)
      refuse("it lists over {}, or other objects", count_of(limits::nodes, "node"));
    if (c == '"') at = skip_string(text, at);
    if ((c == 'N' || c == 'I') && starts_value) at = replace_non_finite(json, at);
    if (c != '-') previous = c;
  }
  return json;
}

/// This iterator shows how far the parser has read, which the SAX events do not tell.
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

/// Returns the cause from the library's message, without its error number, its position or the bulk of a long
/// token. `rest` starts at the byte that the parser stumbled on.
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
    if (const size_t zero = source_.text.find('\0'); zero != none) {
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

  // The parser calls these functions, which are its SAX interface.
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

  /// The line is counted without the last byte read, since after a number that byte belongs to what follows.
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
  std::vector<Json> open_;  ///< It holds the lists and objects that have not ended, outermost first.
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
