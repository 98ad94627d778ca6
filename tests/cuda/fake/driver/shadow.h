// What one launch has touched, byte by byte, and which of its threads conflict.
//
// Blocks run one after another. So do a block's warps between two barriers (a phase), and a warp's threads
// between two of its meetings (a round). So no byte needs an owner: whatever was touched in an earlier block,
// by an earlier warp of this phase, or earlier in this round, was touched by a thread that nothing orders.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "tests/cuda/fake/driver/history.h"
#include "tests/cuda/fake/driver/memory.h"

namespace fake {

enum class Use : uint8_t { read, write, atomic, volatile_ };
enum class Verdict : uint8_t { fine, out_of_bounds, other_block, other_thread };

/// From the outermost. Each turn is one thread's, until it pauses.
enum class Span : uint8_t { block, phase, warp, round, turn };

class Shadow {
 public:
  /// `shared` is the memory that each block has to itself.
  Shadow(const Memory& memory, int device, Range shared)
      : memory_(memory), device_(device), shared_(shared) {}

  void begin(Span span) { starts_[static_cast<size_t>(span)] = ++now_; }

  /// Blocks that fence may pass data to each other in ways that this does not follow.
  void trust_blocks() { blocks_trusted_ = true; }

  /// To be called when memory may have been freed.
  void recheck_allocations() { recent_ = {}; }

  static constexpr size_t line_bytes = 64;

  /// The bytes lie within one line.
  Verdict touch(uintptr_t address, size_t bytes, Use use) {
    Page* page = recent_[address / page_bytes % recent_.size()];
    if (page == nullptr || address < page->valid.begin || address + bytes > page->valid.end) [[unlikely]] {
      page = find_page(address);
      if (page == nullptr || address + bytes > page->valid.end) return Verdict::out_of_bounds;
    }
    Line& line = page->lines[address % page_bytes / line_bytes];
    const uint64_t bits = ~uint64_t{0} >> (line_bytes - bytes) << address % line_bytes;
    if (use == Use::atomic) line.atomic |= bits;
    if (use == Use::atomic || use == Use::volatile_) return Verdict::fine;
    if (line.last_touched != now_) catch_up(line, page->allocation != nullptr);
    for (Marks* marks : {&line.in_launch, &line.in_phase, &line.in_round}) {
      (use == Use::write ? marks->written : marks->read) |= bits;
    }
    if (!line.unordered.conflicts(bits, use)) [[likely]]
      return Verdict::fine;
    if (!line.by_other_blocks.conflicts(bits, use)) return Verdict::other_thread;
    return blocks_trusted_ ? Verdict::fine : Verdict::other_block;
  }

  /// Leaves out the shared memory.
  void add_to(Footprint& footprint) const;

 private:
  static constexpr size_t page_bytes = 4096;

  /// A bit for each byte of a line.
  struct Marks {
    uint64_t read = 0;
    uint64_t written = 0;

    bool conflicts(uint64_t bits, Use use) const {
      return (bits & (use == Use::write ? read | written : written)) != 0;
    }
  };

  struct Line {
    uint64_t last_touched = 0;
    Marks unordered;  ///< With the present turn.
    Marks in_launch, in_phase, in_round;
    Marks by_other_blocks, by_other_warps;
    uint64_t atomic = 0;
  };

  struct Page {
    Range valid;
    std::shared_ptr<Allocation> allocation;  ///< Null for shared memory.
    std::array<Line, page_bytes / line_bytes> lines;
  };

  Page* find_page(uintptr_t address);

  void catch_up(Line& line, bool outlives_block) const {
    const auto is_new = [&](Span span) { return line.last_touched < starts_[static_cast<size_t>(span)]; };
    if (is_new(Span::block) && outlives_block) line.by_other_blocks = line.in_launch;
    if (is_new(Span::phase)) line.in_phase = {};
    if (is_new(Span::warp)) line.by_other_warps = line.in_phase;
    if (is_new(Span::round)) line.in_round = {};
    line.unordered = {line.by_other_blocks.read | line.by_other_warps.read | line.in_round.read,
                      line.by_other_blocks.written | line.by_other_warps.written | line.in_round.written};
    line.last_touched = now_;
  }

  const Memory& memory_;
  int device_;
  Range shared_;
  bool blocks_trusted_ = false;
  uint64_t now_ = 0;
  std::array<uint64_t, 5> starts_{};
  std::map<uintptr_t, Page> pages_;
  std::array<Page*, 1021> recent_{};
};

}  // namespace fake
