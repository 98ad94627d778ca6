// Says where in a file an error is, and lists the errors that a reader has stepped over.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace graphrun {

/// A place appears as `KIND "NAME"` in a message. Any part may be left out.
struct Place {
  std::string_view kind;
  std::string_view name;
  int line = 0;
};

/// A LineError knows its line, or has line 0, but does not yet know its file.
struct LineError : Error {
  LineError(const Error& error, int at_line) : Error(error), line(at_line) {}
  int line;
  size_t cause_start = 0;  ///< At this offset in the message, the places end and the cause begins.
};

/// Returns the error as "PLACE: message". An error that has a line keeps it, since that line is more exact.
LineError placed(const Error& error, const Place& place);

/// Returns the error as "FILE:LINE: message", or as "FILE: message" if it has no line.
Error located(const Error& error, const std::filesystem::path& file);

template <typename Body>
decltype(auto) inside(const Place& place, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw placed(error, place);
  }
}

template <typename Body>
decltype(auto) in_file(const std::filesystem::path& file, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw located(error, file);
  }
}

using Problems = std::vector<LineError>;

/// This exception ends the reading when `problems` is full. It is not an Error, so attempt() lets it pass.
struct TooManyProblems {};

void add_problem(Problems& problems, LineError problem);

/// Runs `body`. If it throws an Error, lists that in `problems` and returns false.
template <typename Body>
bool attempt(Problems& problems, const Place& place, Body&& body) {
  try {
    body();
    return true;
  } catch (const Error& error) {
    add_problem(problems, placed(error, place));
    return false;
  }
}

}  // namespace graphrun
