#include "cli/json.h"

#include "cli/console.h"

namespace graphrun::cli {

void print_json(const Json& document) {
  const auto compact = [](const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
  };
  std::string_view separator = "{\n";
  for (const auto& [key, value] : document.items()) {
    print(fmt::format("{}  {}: ", std::exchange(separator, ",\n"), compact(key)));
    if (!value.is_array() || value.empty() || !value[0].is_object()) {
      print(compact(value));
      continue;
    }
    std::string_view before = "[\n";
    for (const Json& entry : value)
      print(fmt::format("{}    {}", std::exchange(before, ",\n"), compact(entry)));
    print("\n  ]");
  }
  print("\n}\n");
}

}  // namespace graphrun::cli
