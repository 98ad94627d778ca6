#include "core/formats/model_readers.h"

#include <fmt/format.h>

#include <charconv>
#include <utility>

namespace graphrun {

ModelDim input_dim(std::string_view text, std::string_view input, size_t axis) {
  if (text.empty() || text == "-1" || text == "?" || text == "None") return fmt::format("{}:{}", input, axis);
  int64_t size = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (end != text.data() + text.size()) return std::string(text);
  if (status != std::errc() || size < 0) refuse("{} is not a size; -1 stands for any size", text);
  return size;
}

int checked_opset(int64_t version) {
  if (version < 1 || !std::in_range<int>(version)) refuse("{} is not the number of an opset", version);
  return static_cast<int>(version);
}

ModelNode faulty_node(std::string name, Strings outputs, int line) {
  return {.name = std::move(name), .outputs = std::move(outputs), .line = line};
}

}  // namespace graphrun
