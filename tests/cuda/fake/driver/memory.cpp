#include "tests/cuda/fake/driver/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/cuda/fake/driver/ledger.h"
#include "tests/cuda/fake/driver/refusal.h"

namespace fake {
namespace {

/// On each side of an allocation. It leaves the start aligned to 256 bytes and no more.
constexpr size_t gap = (size_t{64} << 10) + 256;

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

CUdeviceptr Allocation::address() const { return pinned ? begin : begin + device_bit; }

void poison(uintptr_t begin, size_t bytes) {
  static const std::vector<uint16_t> pattern(2048, 0x7ff9);
  const size_t stride = pattern.size() * sizeof(uint16_t);
  for (size_t done = 0; done < bytes; done += stride) {
    std::memcpy(to_pointer(begin + done), pattern.data(), std::min(stride, bytes - done));
  }
}

std::shared_ptr<Allocation> Memory::allocate(int device, size_t bytes, bool pinned) {
  constexpr size_t most_pinned = size_t{8} << 30;
  if (bytes > (pinned ? most_pinned : free_bytes(device))) fail(CUDA_ERROR_OUT_OF_MEMORY);
  void* mapping = mmap(nullptr, bytes + 2 * gap, PROT_READ | PROT_WRITE, anonymous, -1, 0);
  if (mapping == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY);
  auto allocation = std::make_shared<Allocation>();
  allocation->device = device;
  allocation->begin = reinterpret_cast<uintptr_t>(mapping) + gap;
  allocation->bytes = bytes;
  allocation->pinned = pinned;
  poison(allocation->begin, bytes);
  if (!pinned) used_[device] += bytes;
  return live_[allocation->begin] = allocation;
}

void Memory::release(Allocation& allocation) {
  // The pages go back to the system. The addresses stay taken, and fault.
  void* mapping = to_pointer(allocation.begin - gap);
  if (mmap(mapping, allocation.bytes + 2 * gap, PROT_NONE, anonymous | MAP_FIXED, -1, 0) == MAP_FAILED)
    fail(CUDA_ERROR_OPERATING_SYSTEM);
  if (!allocation.pinned) used_[allocation.device] -= allocation.bytes;
  allocation.alive = false;
  live_.erase(live_.find(allocation.begin));
}

void Memory::release_all(int device) {
  for (auto next = live_.begin(); next != live_.end();) {
    Allocation& allocation = *(next++)->second;
    if (allocation.device == device) release(allocation);
  }
}

size_t Memory::free_bytes(int device) const {
  const auto used = used_.find(device);
  return settings().memory - (used == used_.end() ? 0 : used->second);
}

std::shared_ptr<Allocation> Memory::find(uintptr_t address) const {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = std::prev(after)->second;
  return address - allocation->begin < allocation->bytes ? allocation : nullptr;
}

std::string Memory::describe(uintptr_t address) const {
  for (const auto& [begin, allocation] : live_) {
    if (address + gap - begin >= allocation->bytes + 2 * gap) continue;
    return fmt::format(
        "byte {} of the {} bytes at {:#x} {}", static_cast<int64_t>(address - begin), allocation->bytes,
        allocation->address(),
        allocation->pinned ? "in pinned memory" : fmt::format("on device {}", allocation->device));
  }
  return fmt::format("{:#x}, which is in no live allocation", address);
}

}  // namespace fake
