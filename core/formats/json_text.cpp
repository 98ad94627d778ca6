#include "core/formats/json_text.h"

#include <simdutf.h>

#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

constexpr size_t none = std::string::npos;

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

// Each of the next three takes the offset where something may start, and returns that of its last byte.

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

}  // namespace

StrictJson make_strict(std::string_view contents) {
  StrictJson json{to_utf8(contents)};
  std::string& text = json.text;
  convert_lone_returns(text);
  size_t comma = none;  // Set while the last token is a comma that follows a value.
  char previous = ',';
  int64_t listed_objects = 0;  // Counted here, because a parsed one takes far more than its text.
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

}  // namespace graphrun
