// `diff` reads the stored results of `bench` and `explain`. This is what its two halves share.
#pragma once

#include "cli/options.h"
#include "core/formats/json/json.h"

namespace graphrun::cli {

/// `run` and `bench` print results of this version. A result that gives no version is of version 1.
inline constexpr int result_format_version = 1;

/// This is the tree that every file is read into. `cli::Json` is only for writing.
using StoredJson = graphrun::Json;

inline void require_keys(const StoredJson& result, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (result.find(key) == nullptr) refuse("\"{}\" is missing", key);
  }
}

inline std::string text_in(const StoredJson& entry, std::string_view key) {
  return required_field(entry, key, as_string);
}

inline std::string shape_in(const StoredJson& entry) {
  return to_string(required_field(entry, "shape", graphrun::list_of(as_integer)));
}

inline int replica_in(const StoredJson& entry) {
  return static_cast<int>(optional_field(entry, "replica", as_integer).value_or(-1));
}

/// Compares two results of `bench --json`, and returns the exit status.
int diff_timings(const DiffCommand& options, const StoredJson& before, const StoredJson& after);

}  // namespace graphrun::cli
