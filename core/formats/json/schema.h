// The JSON Schema of the graph format, for editors' completion.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace graphrun {

struct OperatorKeys {
  std::string_view name;
  std::vector<std::string_view> attributes;  ///< At any opset.
};

std::string graph_schema(std::span<const OperatorKeys> operators);

}  // namespace graphrun
