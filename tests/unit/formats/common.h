// What the tests of the readers share.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "core/formats/files.h"
#include "tests/support/temp_dir.h"

namespace graphrun {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

inline std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(GRAPHRUN_SOURCE_DIR) / "tests/fixtures" / name;
}

/// "float32[2] 1 0.5"
inline std::string show(const Tensor& tensor) {
  std::string text = describe(tensor);
  for (int64_t i = 0; i < tensor.count(); ++i) text += ' ' + format_element(tensor, i);
  return text;
}

inline std::string show(const Literal& literal) {
  return "literal " + show(to_tensor(literal, natural_dtype(literal)));
}

/// For a variant that holds a Tensor or a Literal.
template <typename... Cases>
std::string show(const std::variant<Cases...>& value) {
  return std::visit(
      [](const auto& held) -> std::string {
        if constexpr (std::is_same_v<decltype(held), const Tensor&> ||
                      std::is_same_v<decltype(held), const Literal&>) {
          return show(held);
        }
        return "something else";
      },
      value);
}

/// What make_fixtures.py calls COUNTING, shown.
inline std::string counting() {
  std::string text = "float32[2,3,4]";
  for (int i = 0; i < 24; ++i) text += ' ' + std::to_string(i);
  return text;
}

/// The [0, 1, -2] that make_fixtures.py stores in each type, shown.
inline std::string typed_sample(const std::string& type) {
  if (type == "bool") return "bool[3] false true true";
  if (!type.starts_with("uint")) return type + "[3] 0 1 -2";
  return type + "[3] 0 1 " + std::to_string((UINT64_MAX >> (64 - std::stoi(type.substr(4)))) - 1);
}

/// `text` with the first `from` replaced.
inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  REQUIRE(at != std::string::npos);
  return text.replace(at, from.size(), to);
}

}  // namespace graphrun
