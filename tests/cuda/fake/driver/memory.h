// Device memory and pinned host memory. No address is ever used twice, so a stale one always shows.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "tests/cuda/fake/driver/clock.h"

namespace fake {

/// Something that must outlive the work that uses it.
struct Resource {
  int device = 0;  ///< Whose context owns it.
  bool alive = true;
  Clock uses;
};

struct Allocation : Resource {
  uintptr_t begin = 0;  ///< Where the host can touch it.
  size_t bytes = 0;
  bool pinned = false;
  bool mapped = false;
  uint64_t copies_in = 0;

  /// What the program knows it by.
  CUdeviceptr address() const;
};

/// A device's address is the host's with this bit set, which makes the processor refuse to follow it.
constexpr uint64_t device_bit = uint64_t{1} << 60;

inline bool is_device_address(uint64_t value) { return value >> 48 == device_bit >> 48; }
inline uintptr_t to_host(CUdeviceptr address) {
  return is_device_address(address) ? address - device_bit : address;
}
inline std::byte* to_pointer(uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Fills with what is a NaN in every floating type, and a wild index.
void poison(uintptr_t begin, size_t bytes);

class Memory {
 public:
  /// Fails if the device is full.
  std::shared_ptr<Allocation> allocate(int device, size_t bytes, bool pinned);
  void release(Allocation& allocation);
  void release_all(int device);

  size_t free_bytes(int device) const;

  /// The live allocation that holds this host address, or null.
  std::shared_ptr<Allocation> find(uintptr_t address) const;

  /// "byte 16 of the 64 bytes at 0x1234 on device 0", for a host address in or near an allocation.
  std::string describe(uintptr_t address) const;

 private:
  std::map<uintptr_t, std::shared_ptr<Allocation>> live_;
  std::map<int, size_t> used_;
};

}  // namespace fake
