#include "tests/cuda/fake/driver/shadow.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace fake {
namespace {

void add_runs(std::vector<Range>& ranges, uintptr_t address, uint64_t bits) {
  while (bits != 0) {
    const int skipped = std::countr_zero(bits);
    const int length = std::countr_one(bits >> skipped);
    address += skipped;
    if (ranges.empty() || ranges.back().end != address) ranges.push_back({address, address});
    ranges.back().end = address += length;
    bits = skipped + length == 64 ? 0 : bits >> (skipped + length);
  }
}

}  // namespace

Shadow::Page* Shadow::find_page(uintptr_t address) {
  Range whole = shared_;
  std::shared_ptr<Allocation> allocation;
  if (address < shared_.begin || address >= shared_.end) {
    allocation = memory_.find(address);
    if (allocation == nullptr || (!allocation->pinned && allocation->device != device_)) return nullptr;
    whole = {allocation->begin, allocation->begin + allocation->bytes};
  }
  const uintptr_t start = address - address % page_bytes;
  Page& page = pages_[start];
  page.valid = {std::max(start, whole.begin), std::min(start + page_bytes, whole.end)};
  page.allocation = std::move(allocation);
  return recent_[address / page_bytes % recent_.size()] = &page;
}

void Shadow::add_to(Footprint& footprint) const {
  for (const auto& [start, page] : pages_) {
    if (page.allocation == nullptr) continue;
    uintptr_t address = start;
    for (const Line& line : page.lines) {
      add_runs(footprint.reads, address, line.in_launch.read);
      add_runs(footprint.writes, address, line.in_launch.written);
      add_runs(footprint.atomics, address, line.atomic);
      address += line_bytes;
    }
  }
}

}  // namespace fake
