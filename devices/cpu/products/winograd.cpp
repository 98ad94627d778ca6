// Computes 3x3 convolutions by Winograd's method. A group of tiles is transformed into planes, each plane is
// multiplied by its own transformed weights, and the results are transformed back. Any result that might be
// inaccurate is then computed again directly; see core/ir/winograd.h.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "core/ir/winograd.h"
#include "devices/cpu/products/gemm.h"
#include "devices/cpu/products/product.h"
#include "devices/cpu/products/shares.h"

namespace graphrun::cpu {
namespace {

constexpr int64_t line_floats = buffer_alignment / sizeof(float);
constexpr int64_t largest_group = 72;

/// Points to the channels of each pixel under a tile, row by row.
using Pixels = std::array<const float*, 36>;

class Winograd final : public Kernel {
 public:
  Winograd(const Conv& conv, const HeadRequest& request)
      : loops_(winograd_loops(conv.winograd_tile)),
        tile_(conv.winograd_tile),
        side_(tile_ + 2),
        planes_(winograd_data_planes(conv.winograd_tile)),
        weight_planes_(winograd_weight_planes(conv.winograd_tile)),
        given_(request.inputs[1]),
        channels_(given_.shape[1]),
        filters_(given_.shape[0]),
        data_{request.inputs[0].shape[2], request.inputs[0].shape[3]},
        pad_{conv.window.pads_before[0], conv.window.pads_before[1]},
        results_{request.outputs[0].shape[2], request.outputs[0].shape[3]},
        grid_{ceil_div(results_.down, tile_), ceil_div(results_.across, tile_)},
        tiles_(request.inputs[0].shape[0] * grid_.down * grid_.across),
        result_(request.inputs.size()),
        gemm_(filters_, channels_),
        epilogue_(request.post_ops, request.inputs, filters_),
        zeros_(channels_),
        threads_(request.threads) {
    choose_groups();
    weights_ = request.loader.weights.get(given_, fmt::format("winograd {} {}", tile_, gemm_.form()),
                                          scales_offset() + filters_,
                                          [&](float* packed) { transform_weights(packed, request); });
  }

  /// The scratch memory starts with room for one filter for each thread, and the groups' planes follow.
  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    std::byte* planes = workspace.scratch + threads_ * filter_bytes();
    if (!shares_groups_) {
      for (int64_t index = 0; index < groups_ && !workspace.cancellation.requested(); ++index)
        run_group(group_at(index, buffers, planes), workspace.parallel, threads_, workspace.scratch);
      return;
    }
    share_out(workspace.parallel, threads_, groups_, 1, [&](int64_t index, int64_t /*end*/, int lane) {
      if (workspace.cancellation.requested()) return;
      Serial alone;
      run_group(group_at(index, buffers, planes + lane * group_bytes()), alone, 1,
                workspace.scratch + lane * filter_bytes());
    });
  }

  std::string name() const override { return fmt::format("Winograd F({0}x{0}, 3x3)", tile_); }
  int64_t scratch_bytes() const override {
    return threads_ * filter_bytes() + (shares_groups_ ? threads_ : 1) * group_bytes();
  }

  int64_t packed_bytes(size_t input) const override {
    return input == 1 ? weight_planes_ * gemm_.packed_count() * int64_t{sizeof(float)} : 0;
  }

 private:
  struct Pair {
    int64_t down;
    int64_t across;
  };

  struct TileGroup {
    int64_t first;
    int64_t count;
    std::byte* const* buffers;
    float* data_planes;
    float* result_planes;
  };

  /// Locates a tile's first result.
  struct Corner {
    int64_t image;
    Pair at;
  };

  /// If the weights fit in a cache, each thread takes small groups of tiles, whose planes stay in its nearest
  /// cache. Larger weights are better read once for many tiles, each thread reading a part.
  void choose_groups() {
    constexpr int64_t cached_bytes = 4 << 20;
    const bool cached = packed_bytes(1) <= cached_bytes;
    shares_groups_ = cached && tiles_ / 18 >= threads_;
    groups_ = ceil_div(tiles_, cached ? 30 : largest_group);
    if (shares_groups_) groups_ = round_up(groups_, threads_);
    most_tiles_ = ceil_div(tiles_, groups_);
  }

  static int64_t row_of(int64_t channels) { return round_up(channels, line_floats); }

  /// A plane is an odd number of cache lines long, so that a tile's planes fall in different cache sets.
  int64_t plane_of(int64_t channels) const { return most_tiles_ * row_of(channels) | line_floats; }

  int64_t group_bytes() const {
    return planes_ * (plane_of(channels_) + plane_of(filters_)) * int64_t{sizeof(float)};
  }

  int64_t filter_bytes() const { return row_of(9 * channels_) * int64_t{sizeof(float)}; }

  int64_t products() const { return planes_ * gemm_.strip_count(); }

  TileGroup group_at(int64_t index, std::byte* const* buffers, std::byte* scratch) const {
    const int64_t first = tiles_ * index / groups_;
    return {first, tiles_ * (index + 1) / groups_ - first, buffers, as<float>(scratch),
            as<float>(scratch) + planes_ * plane_of(channels_)};
  }

  Corner corner_of(int64_t tile) const {
    const int64_t line = tile / grid_.across;
    return {line / grid_.down, {line % grid_.down * tile_, tile % grid_.across * tile_}};
  }

  Pixels pixels_under(const TileGroup& group, const Corner& corner) const {
    const float* image = as<float>(group.buffers[0]) + corner.image * data_.down * data_.across * channels_;
    Pixels pixels;
    for (int64_t down = 0; down < side_; ++down) {
      for (int64_t across = 0; across < side_; ++across) {
        const int64_t y = corner.at.down + down - pad_.down;
        const int64_t x = corner.at.across + across - pad_.across;
        const bool inside = y >= 0 && y < data_.down && x >= 0 && x < data_.across;
        pixels[down * side_ + across] = inside ? image + (y * data_.across + x) * channels_ : zeros_.data();
      }
    }
    return pixels;
  }

  /// Copies the first `count` channels of a filter, as [tap, channel].
  void copy_filter(int64_t filter, int64_t count, float* taps) const {
    const Strides& strides = given_.strides;
    const float* first = floats_of(given_) + filter * strides[0];
    const int64_t done =
        strides[1] == 9 && strides[2] == 3 && strides[3] == 1 ? loops_.separate_taps(first, count, taps) : 0;
    for (int64_t row = 0; row < 3 && done < count; ++row) {
      const Plane<const float> from{first + row * strides[2], strides[3], strides[1]};
      const Plane<float> to{taps + 3 * row * count, count, 1};
      copy_(from.at(0, done).as<const std::byte>(), to.at(0, done).as<std::byte>(), 3, count - done);
    }
  }

  /// Estimates the scale that WinogradLoops::weights needs from a filter's first channels.
  float scale_of(int64_t filter) const {
    constexpr int64_t most_samples = 16;
    std::array<float, 9 * most_samples> taps{};
    copy_filter(filter, std::min(channels_, most_samples), taps.data());
    float total = 0;
    for (const float weight : taps) total += std::abs(weight);
    return total > 0 ? 1 / std::clamp(total, 0x1p-120F, 1.0F) : 1;
  }

  /// The filters' scales follow the planes of the packed weights.
  int64_t scales_offset() const { return weight_planes_ * gemm_.packed_count(); }

  void transform_weights(float* packed, const HeadRequest& request) const {
    float* scales = packed + scales_offset();
    for (int64_t filter = 0; filter < filters_; ++filter) scales[filter] = scale_of(filter);
    const Strides& strides = given_.strides;
    const int64_t chunks = gemm_.chunk_count();
    const int64_t room = 10 * gemm_.largest_block();
    const Memory scratch = allocate_host(request.threads * room * int64_t{sizeof(float)});
    const auto transform = [&](int64_t block, int lane) {
      const int64_t count = gemm_.block_count(block / chunks, block % chunks);
      float* taps = as<float>(scratch.get()) + lane * room;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const Stretch terms{tap / 3 * strides[2] + tap % 3 * strides[3], channels_};
        gemm_.pack_block({{floats_of(given_), strides[1], strides[0]}, {&terms, 1}}, block / chunks,
                         block % chunks, taps + tap * count);
      }
      const Stretch terms{0, channels_};
      gemm_.pack_block({{scales, 0, 1}, {&terms, 1}}, block / chunks, block % chunks, taps + 9 * count);
      loops_.weights(taps, count, packed + gemm_.block_offset(block / chunks, block % chunks),
                     gemm_.packed_count());
    };
    request.loader.parallel.run(gemm_.strip_count() * chunks, request.threads, transform);
  }

  void transform_data(const TileGroup& group, int64_t begin, int64_t end) const {
    for (int64_t k = begin; k < end; ++k) {
      const Tile tile = tile_at(group, k);
      loops_.data(pixels_under(group, tile.corner).data(), channels_,
                  group.data_planes + k * row_of(channels_), plane_of(channels_), tile.height, tile.width);
    }
  }

  void multiply(const TileGroup& group, int64_t begin, int64_t end) const {
    const int64_t strips = gemm_.strip_count();
    const auto weights_of = [&](int64_t item) {
      return weights_.get() + std::min(item / strips, weight_planes_ - 1) * gemm_.packed_count();
    };
    for (int64_t item = begin; item < end; ++item) {
      const int64_t plane = item / strips;
      const int64_t next = (item + 1) % products();
      gemm_.multiply(
          {{group.data_planes + plane * plane_of(channels_), row_of(channels_), 1}, nullptr, group.count},
          weights_of(item), item % strips,
          {group.result_planes + plane * plane_of(filters_), row_of(filters_)},
          gemm_.start_of(weights_of(next), next % strips));
    }
  }

  /// Says where a tile's results go.
  struct Tile {
    Corner corner;
    int64_t first_result;
    int64_t height;
    int64_t width;
    float* planes;
  };

  /// A doubtful tile has failed the accuracy test for some filters, whose results are computed directly.
  struct DoubtfulTile {
    Tile tile;
    Pixels pixels;
  };

  Tile tile_at(const TileGroup& group, int64_t index) const {
    const Corner corner = corner_of(group.first + index);
    return {corner, (corner.image * results_.down + corner.at.down) * results_.across + corner.at.across,
            std::min(tile_, results_.down - corner.at.down),
            std::min(tile_, results_.across - corner.at.across),
            group.result_planes + index * row_of(filters_)};
  }

  Target target_of(const TileGroup& group, const Tile& tile, const Epilogue* epilogue) const {
    return Target{as<float>(group.buffers[result_]), filters_, epilogue, group.buffers}.at(tile.first_result,
                                                                                           0);
  }

  float* doubts_of(const Tile& tile) const { return tile.planes + side_ * side_ * plane_of(filters_); }

  /// A channel that is zero under the whole tile adds no rounding error, and deep layers have many. With few
  /// channels the errors of the transforms count for more than those of the sums, hence the floor.
  int64_t channels_that_round(const TileGroup& group, int64_t index) const {
    constexpr int64_t fewest = 64;
    if (channels_ <= fewest) return channels_;
    const float* squares =
        group.data_planes + side_ * side_ * plane_of(channels_) + index * row_of(channels_);
    return std::max<int64_t>(fewest, channels_ - std::count(squares, squares + channels_, 0.0F));
  }

  /// `filter_room` has filter_bytes() for each of the threads.
  void run_group(const TileGroup& group, Parallel& parallel, int threads, std::byte* filter_room) const {
    const auto for_ranges = [&](int64_t count, int64_t grain, const auto& body) {
      share_out(parallel, threads, count, threads > 1 ? grain : count, body);
    };
    for_ranges(group.count, 4,
               [&](int64_t begin, int64_t end, int /*lane*/) { transform_data(group, begin, end); });
    for_ranges(products(), 4, [&](int64_t begin, int64_t end, int /*lane*/) { multiply(group, begin, end); });

    // A doubtful tile's epilogue waits until its results have been replaced.
    std::array<DoubtfulTile, largest_group> doubtful;
    std::atomic<size_t> count = 0;
    for_ranges(group.count, 4, [&](int64_t begin, int64_t end, int /*lane*/) {
      for (int64_t index = begin; index < end; ++index) {
        const Tile tile = tile_at(group, index);
        const bool doubts =
            loops_.doubts(tile.planes, plane_of(filters_), weights_.get() + scales_offset(), filters_,
                          channels_that_round(group, index), tile.height, tile.width);
        if (doubts) doubtful[count++] = {tile, pixels_under(group, tile.corner)};
        loops_.results(tile.planes, plane_of(filters_), filters_,
                       target_of(group, tile, doubts ? nullptr : &epilogue_), results_.across, tile.height,
                       tile.width);
      }
    });
    const auto tiles = std::span(doubtful).first(count);
    if (tiles.empty()) return;
    for_ranges(ceil_div(filters_, line_floats), 1, [&](int64_t begin, int64_t end, int lane) {
      for (int64_t filter = begin * line_floats; filter < std::min(end * line_floats, filters_); ++filter)
        replace_results(group, tiles, filter, as<float>(filter_room + lane * filter_bytes()));
    });
    for_ranges(std::ssize(tiles), 4, [&](int64_t begin, int64_t end, int /*lane*/) {
      for (const auto& [tile, pixels] : tiles.subspan(begin, end - begin)) {
        for (int64_t down = 0; down < tile.height; ++down)
          finish_(target_of(group, tile, &epilogue_).at(down * results_.across, 0), epilogue_.ops, tile.width,
                  filters_);
      }
    });
  }

  /// Computes one filter's doubtful results directly, from the untransformed weights.
  void replace_results(const TileGroup& group, std::span<const DoubtfulTile> tiles, int64_t filter,
                       float* taps) const {
    bool copied = false;
    for (const auto& [tile, pixels] : tiles) {
      if (doubts_of(tile)[filter] == 0) continue;
      if (!std::exchange(copied, true)) copy_filter(filter, channels_, taps);
      const Target out = target_of(group, tile, nullptr);
      for (int64_t top = 0; top < tile.height; top += 2) {
        for (int64_t left = 0; left < tile.width; left += 2) {
          const std::array<float, 4> sums = loops_.direct(&pixels[top * side_ + left], taps, channels_);
          for (int64_t k = 0; k < 4; ++k) {
            const Pair at{top + k / 2, left + k % 2};
            if (at.down < tile.height && at.across < tile.width)
              *out.at(at.down * results_.across + at.across, filter).data = sums[k];
          }
        }
      }
    }
  }

  WinogradLoops loops_;
  FinishLoop finish_ = finish_loop();
  CopyLoop copy_ = copy_loop(DType::float32);
  int64_t tile_;
  int64_t side_;
  int64_t planes_;
  int64_t weight_planes_;
  Operand given_;
  int64_t channels_;
  int64_t filters_;
  Pair data_;
  Pair pad_;
  Pair results_;
  Pair grid_;  ///< The number of tiles down and across one image.
  int64_t tiles_;
  size_t result_;
  Gemm gemm_;
  Epilogue epilogue_;
  std::vector<float> zeros_;
  int threads_;
  Packed weights_;
  bool shares_groups_ = false;
  int64_t groups_ = 0;
  int64_t most_tiles_ = 0;  ///< The most tiles in a group.
};

}  // namespace

KernelPointer compile_winograd(const Conv& conv, const HeadRequest& request) {
  return conv.winograd_tile != 0 ? std::make_unique<Winograd>(conv, request) : nullptr;
}

}  // namespace graphrun::cpu
