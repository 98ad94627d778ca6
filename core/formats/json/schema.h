// Writes the JSON Schema of the graph format, which editors use for completion.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace graphrun {

struct OperatorKeys {
  std::string_view name;
  std::vector<std::string_view> attributes;  ///< It lists those of every opset.
};

std::string graph_schema(std::span<const OperatorKeys> operators);

}  // namespace graphrun
