// A cluster with a tail reduces its [outer, length, inner] positions to [outer, inner], a tile at a time.
#include <algorithm>
#include <cstring>

#include "core/ir/scalar_math.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/tiles/tile_program.h"

namespace graphrun::cpu {
namespace {

/// Cuts the positions into items of work. The cuts depend on the shape alone, so the results do too.
struct Cuts {
  int64_t blocks;      ///< Outer indices in one item: several only if they fit in a tile.
  int64_t columns;     ///< Inner indices in one item: all, unless they do not fit in a tile.
  int64_t tile_rows;   ///< Reduced indices in one tile.
  int64_t chunk_rows;  ///< Reduced indices in one item: all, unless that leaves too few items.
  int64_t groups;      ///< Items along the outer axis.
  int64_t strips;      ///< Items along the inner axis.
  int64_t chunks;

  Cuts(const AxisSplit& split, int64_t tile) {
    constexpr int64_t enough_items = 64;
    const int64_t least_tiles = std::clamp<int64_t>(16'384 / tile, 1, 16);
    const int64_t length = std::max<int64_t>(split.length, 1);
    blocks = std::max<int64_t>(tile / (length * split.inner), 1);
    columns = std::min(split.inner, tile);
    tile_rows = std::min(length, tile / columns);
    groups = ceil_div(split.outer, blocks);
    strips = ceil_div(split.inner, columns);
    const int64_t wanted_chunks = ceil_div(enough_items, groups * strips);
    chunk_rows = std::min(length, round_up(ceil_div(length, wanted_chunks), least_tiles * tile_rows));
    chunks = ceil_div(length, chunk_rows);
  }
};

class Reduction final : public Kernel {
 public:
  Reduction(const Fused& fused, const KernelRequest& request, const Traversal& traversal)
      : program_(compile_tiles(fused, request, traversal)),
        split_(traversal.split),
        cuts_(split_, program_.tile),
        dtype_(request.outputs.back().dtype),
        total_(total_type(fused.tail->combiner, dtype_)),
        is_mean_(fused.tail->mean),
        result_(request.inputs.size() + request.outputs.size() - 1),
        work_(request, cuts_.groups * cuts_.strips * cuts_.chunks,
              cuts_.blocks * cuts_.columns * cuts_.chunk_rows * (program_.cost + 1),
              program_.lane_bytes + cuts_.blocks * cuts_.columns * size_of(total_)),
        reduce_(reduce_loop(fused.tail->combiner, dtype_)),
        merge_(reduce_loop(fused.tail->combiner, total_)),
        narrow_(map_loop(Function::cast, total_, dtype_)),
        fill_(copy_loop(total_)) {
    with_type(total_, [&]<typename T>() {
      const auto identity = scalar::identity<Widened<T>>(fused.tail->combiner);
      std::memcpy(&identity_, &identity, sizeof identity);
    });
  }

  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    std::byte* partials = workspace.scratch + work_.scratch_bytes();
    work_.run(workspace, [&](int64_t begin, int64_t end, std::byte* scratch) {
      TileRunner runner(program_, buffers, scratch);
      for (int64_t item = begin; item < end && !workspace.cancellation.requested(); ++item) {
        reduce_item(item, runner, scratch + program_.lane_bytes, partials, buffers[result_]);
      }
    });
    if (cuts_.chunks == 1) return;
    merge_(partials + split_.lines() * size_of(total_), partials, 1, cuts_.chunks - 1, split_.lines());
    store(partials, buffers[result_], split_.lines());
  }

  std::string name() const override { return "tiles, reduced"; }

  /// If there are several chunks, the totals of each follow the threads' scratch memory.
  int64_t scratch_bytes() const override {
    return work_.scratch_bytes() + (cuts_.chunks > 1 ? cuts_.chunks * split_.lines() * size_of(total_) : 0);
  }

 private:
  void store(std::byte* totals, std::byte* result, int64_t count) const {
    for (int64_t k = 0; is_mean_ && k < count; ++k)
      as<double>(totals)[k] /= static_cast<double>(split_.length);
    narrow_(totals, nullptr, nullptr, result, count, 0);
  }

  void reduce_item(int64_t item, TileRunner& runner, std::byte* totals, std::byte* partials,
                   std::byte* result) const {
    const int64_t column = item % cuts_.strips * cuts_.columns;
    const int64_t chunk = item / cuts_.strips % cuts_.chunks;
    const int64_t block = item / cuts_.strips / cuts_.chunks * cuts_.blocks;
    const int64_t columns = std::min(cuts_.columns, split_.inner - column);
    const int64_t blocks = std::min(cuts_.blocks, split_.outer - block);
    const int64_t end = std::min((chunk + 1) * cuts_.chunk_rows, split_.length);
    const int64_t line = block * split_.inner + column;
    const int64_t count = blocks * columns;

    fill_({reinterpret_cast<const std::byte*>(&identity_), 0, 0}, {totals, 0, 1}, 1, count);
    for (int64_t row = chunk * cuts_.chunk_rows; row < end; row += cuts_.tile_rows) {
      const int64_t rows = std::min(cuts_.tile_rows, end - row);
      const int64_t start = (block * split_.length + row) * split_.inner + column;
      reduce_(runner.run(start, rows * count), totals, blocks, rows, columns);
    }
    if (cuts_.chunks == 1) {
      store(totals, result + line * size_of(dtype_), count);
    } else {
      std::copy_n(totals, count * size_of(total_),
                  partials + (chunk * split_.lines() + line) * size_of(total_));
    }
  }

  TileProgram program_;
  AxisSplit split_;
  Cuts cuts_;
  DType dtype_;
  DType total_;
  bool is_mean_;
  size_t result_;
  Work work_;
  ReduceLoop reduce_;
  ReduceLoop merge_;
  MapLoop narrow_;
  CopyLoop fill_;
  uint64_t identity_ = 0;  ///< The bits of the combiner's identity, in the totals' type.
};

}  // namespace

KernelPointer compile_reduction(const Fused& fused, const KernelRequest& request) {
  return std::make_unique<Reduction>(fused, request, choose_traversal(fused, request));
}

}  // namespace graphrun::cpu
