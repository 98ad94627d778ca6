// Users' text in messages, and quantities as people read them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace graphrun {

/// `text` with control characters and invalid UTF-8 escaped, so that it cannot drive a terminal.
std::string printable(std::string_view text);

/// printable(text) in double quotes.
std::string quote(std::string_view text);

/// ASCII letters in lower case.
std::string lower_case(std::string_view text);

/// `; did you mean "NEAREST"?`, or nothing if no candidate is close to `name`.
std::string suggestion(std::string_view name, std::span<const std::string_view> candidates);

/// Whether all of `text` matches `pattern`, where `*` is any run of characters and `?` any one.
bool glob_matches(std::string_view pattern, std::string_view text);

std::string format_count(int64_t count);                     ///< "1,024"
std::string format_bytes(int64_t bytes);                     ///< "1.50 MiB"
std::string format_duration(double microseconds);            ///< "12.3 ms"
std::string count_of(int64_t count, std::string_view noun);  ///< "1 node", "1,024 nodes"

}  // namespace graphrun
