// Reads and writes the names by which users refer to devices.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace graphrun {

enum class DeviceKind : uint8_t { cpu, gpu };

/// The default name is cpu:0, the host.
struct DeviceName {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  int task = 0;  ///< This numbers the process that owns the device.

  auto operator<=>(const DeviceName&) const = default;
};

/// Accepts `gpu:0`, `GPU`, `cuda:0`, `/gpu:0`, `/device:GPU:0` and `/task:1/cpu:0`; refuses the rest.
DeviceName parse_device_name(std::string_view text);

std::string to_string(DeviceName name);

}  // namespace graphrun
