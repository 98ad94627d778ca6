#include "core/base/device_name.h"

#include <fmt/format.h>

#include <charconv>

#include "core/base/error.h"
#include "core/base/text.h"

namespace graphrun {
namespace {

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_number(std::string_view& text, int& number) {
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return status == std::errc() && number >= 0;
}

bool parse(std::string_view text, DeviceName& name) {
  take(text, "/");
  if (take(text, "task:") && !(take_number(text, name.task) && take(text, "/"))) return false;
  take(text, "device:");
  if (take(text, "gpu") || take(text, "cuda")) {
    name.kind = DeviceKind::gpu;
  } else if (!take(text, "cpu")) {
    return false;
  }
  if (take(text, ":") && !take_number(text, name.index)) return false;
  return text.empty();
}

}  // namespace

DeviceName parse_device_name(std::string_view text) {
  DeviceName name;
  if (!parse(lower_case(text), name)) refuse("{} is not a device; write cpu:N or gpu:N", quote(text));
  return name;
}

std::string to_string(DeviceName name) {
  const std::string local = fmt::format("{}:{}", name.kind == DeviceKind::cpu ? "cpu" : "gpu", name.index);
  return name.task == 0 ? local : fmt::format("/task:{}/{}", name.task, local);
}

}  // namespace graphrun
