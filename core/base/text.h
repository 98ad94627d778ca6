// Formats users' text for messages, and quantities as people read them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace graphrun {

/// Escapes control characters and invalid UTF-8, so that the text cannot drive a terminal.
std::string printable(std::string_view text);

/// Returns printable(text) in double quotes.
std::string quote(std::string_view text);

/// Changes only ASCII letters.
std::string lower_case(std::string_view text);

/// Returns `; did you mean "NEAREST"?`, or an empty string if no candidate is close to `name`.
std::string suggestion(std::string_view name, std::span<const std::string_view> candidates);

/// Says whether all of `text` matches `pattern`, in which `*` is any run of characters and `?` is any one.
bool glob_matches(std::string_view pattern, std::string_view text);

std::string format_count(int64_t count);                     ///< "1,024"
std::string format_bytes(int64_t bytes);                     ///< "1.50 MiB"
std::string format_duration(double microseconds);            ///< "12.3 ms"
std::string count_of(int64_t count, std::string_view noun);  ///< "1 node", "1,024 nodes"

}  // namespace graphrun
