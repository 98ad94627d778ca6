// A tile program is a cluster's steps as a list of loops. Each runs over a tile of positions so small that
// the values between the loops stay in the first-level cache.
#pragma once

#include <array>
#include <variant>
#include <vector>

#include "devices/cpu/simd/loops.h"
#include "devices/cpu/tiles/step_chain.h"
#include "devices/cpu/tiles/traversal.h"

namespace graphrun::cpu {

/// Makes one value for each position of a tile. The value is known by the instruction's index.
struct Instruction {
  /// Points into the buffer where the tile is contiguous there, and copies the tile where it is not.
  struct Load {
    int buffer;
    Walk walk;
    CopyLoop copy;
    bool repeated = false;  ///< Only repeat_length elements are kept.
  };
  struct Store {
    int buffer;
    Walk walk;
    CopyLoop copy;
  };
  struct Position {};
  struct Apply {
    MapLoop loop;
    unsigned repeated;
  };
  /// Does all the steps that quantise a value.
  struct Quantize {
    QuantizeLoops loops;
    QuantizerSteps steps;
  };
  struct Lookup {
    LookupLoop loop;
    int table;
    int64_t table_size;
  };
  struct GatherRows {
    LookupLoop loop;  ///< This loop is used if a row is one element.
    RowLookupLoop row_loop;
    CopyLoop copy;
    int data;
    int indices;
    AxisSplit split;  ///< The data's shape, split at the gathered axis.
    int64_t index_count;
    DType index_type;
  };

  std::variant<Load, Store, Position, Apply, Quantize, Lookup, GatherRows> operation;
  DType dtype = DType::float32;
  int arity = 0;
  std::array<int, 3> args{};
  OriginId origin;
  int64_t element_size = 0;
  int output = -1;     ///< The buffer that the instruction writes straight to, if any.
  int64_t offset = 0;  ///< If it has no output, its register's byte offset in the thread's scratch memory.
};

struct TileProgram {
  std::vector<Instruction> instructions;
  /// The first `periodic` instructions load what repeats every `period` positions, so that tiles which start
  /// a multiple of it apart can share them. The rest of the first `invariants` load one number for each
  /// `row`.
  size_t periodic = 0;
  size_t invariants = 0;
  int64_t period = 1;
  int64_t tile = 1;  ///< The most positions in a tile; a multiple of `period`.
  /// If this is not 0, no tile may cross a multiple of it. Each long row of an operand is then read where it
  /// lies, or else is one number that repeats.
  int64_t row = 0;
  int tail = 0;            ///< The value that the tail reduces, if there is a tail.
  int64_t lane_bytes = 0;  ///< A thread's aligned scratch: a pointer to each value, then the registers.
  int64_t cost = 0;        ///< The cost of one position, in additions.
};

/// `fused` must have no head.
TileProgram compile_tiles(const Fused& fused, const KernelRequest& request, const Traversal& traversal);

/// Runs a program over some tiles, on one thread.
class TileRunner {
 public:
  TileRunner(const TileProgram& program, std::byte* const* buffers, std::byte* lane_scratch)
      : program_(program), buffers_(buffers), scratch_(lane_scratch) {}

  /// Stores the results for at most one tile of positions, and returns the tail's elements there.
  const std::byte* run(int64_t start, int64_t count);

 private:
  const std::byte** values() const { return reinterpret_cast<const std::byte**>(scratch_); }
  void load_periodic(int64_t phase);
  void load_row_numbers(int64_t row_start);
  const std::byte* execute(const Instruction& instruction, int64_t start, int64_t count,
                           std::byte* out) const;

  const TileProgram& program_;
  std::byte* const* buffers_;
  std::byte* scratch_;
  int64_t phase_ = -1;             ///< Where in their period the invariants now start.
  int64_t row_start_ = INT64_MIN;  ///< The row whose invariants are loaded starts here.
};

}  // namespace graphrun::cpu
