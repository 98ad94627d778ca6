#include "core/formats/model_readers.h"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "core/base/limits.h"
#include "core/base/text.h"

namespace graphrun {

std::string input_symbol(std::string_view text, std::string_view input, size_t axis) {
  if (axis >= max_rank) refuse("its shape has more dimensions than the limit, {}", max_rank);
  const bool nameless = text.empty() || text == "-1" || text == "?" || text == "None";
  return nameless ? fmt::format("{}:{}", input, axis) : std::string(text);
}

ModelDim input_dim(std::string_view text, std::string_view input, size_t axis) {
  if (std::string symbol = input_symbol(text, input, axis); symbol != text) return symbol;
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

void check_path(std::string_view path) {
  if (std::ssize(path) > limits::path_bytes)
    refuse("the names around its subgraph are longer than the limit, {}", format_bytes(limits::path_bytes));
}

ModelNode faulty_node(std::string name, Strings outputs, int line) {
  return {.name = std::move(name), .outputs = std::move(outputs), .line = line};
}

}  // namespace graphrun
