// 3x3 convolutions by Winograd's method. A batch of tiles is transformed into planes, each plane is
// multiplied by its own transformed weights, and the products are transformed back. Results for which that
// would not be accurate are then replaced; see core/ir/winograd.h.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/ir/winograd.h"
#include "devices/cpu/multiplier.h"
#include "devices/cpu/product.h"
#include "devices/cpu/shares.h"
#include "devices/cpu/winograd_fallback.h"

namespace graphrun::cpu {
namespace {

constexpr int64_t line_floats = buffer_alignment / sizeof(float);
constexpr int64_t most_pixels = 36;

class Winograd final : public Kernel {
 public:
  Winograd(const Conv& conv, const ProductRequest& request)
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
        multiplier_(filters_, channels_),
        epilogue_(request.post_ops, request.inputs, filters_),
        fallback_(given_),
        zeros_(channels_),
        threads_(request.threads) {
    choose_batches();
    weights_ = request.loader.weights.get(given_, fmt::format("winograd {} {}", tile_, multiplier_.form()),
                                          weight_planes_ * multiplier_.packed_count(),
                                          [&](float* packed) { transform_weights(packed, request); });
  }

  /// The scratch memory starts with each lane's for the fallback, and the batches' planes follow.
  void run(std::byte* const* buffers, const Workspace& workspace) const override {
    const auto scratch_of = [&](int lane) { return workspace.scratch + lane * fallback_.scratch_bytes(); };
    std::byte* planes = scratch_of(threads_);
    if (shares_batches_) {
      share_out(workspace.parallel, threads_, batches_, 1, [&](int64_t index, int64_t /*end*/, int lane) {
        if (workspace.cancellation.requested()) return;
        const Batch batch = batch_at(index, buffers, planes + lane * batch_bytes());
        transform_data(batch, 0, batch.count);
        multiply(batch, 0, products());
        transform_results(batch, 0, batch.count, scratch_of(lane));
      });
      return;
    }
    for (int64_t index = 0; index < batches_ && !workspace.cancellation.requested(); ++index) {
      const Batch batch = batch_at(index, buffers, planes);
      share_out(workspace.parallel, threads_, batch.count, 4,
                [&](int64_t begin, int64_t end, int /*lane*/) { transform_data(batch, begin, end); });
      share_out(workspace.parallel, threads_, products(), 4,
                [&](int64_t begin, int64_t end, int /*lane*/) { multiply(batch, begin, end); });
      share_out(workspace.parallel, threads_, batch.count, 4, [&](int64_t begin, int64_t end, int lane) {
        transform_results(batch, begin, end, scratch_of(lane));
      });
    }
  }

  std::string name() const override { return fmt::format("Winograd F({0}x{0}, 3x3)", tile_); }
  int64_t scratch_bytes() const override {
    return threads_ * fallback_.scratch_bytes() + (shares_batches_ ? threads_ : 1) * batch_bytes();
  }

  int64_t packed_bytes(size_t input) const override {
    return input == 1 ? weight_planes_ * multiplier_.packed_count() * int64_t{sizeof(float)} : 0;
  }

 private:
  struct Pair {
    int64_t down;
    int64_t across;
  };

  struct Batch {
    int64_t first;
    int64_t count;
    std::byte* const* buffers;
    float* data_planes;
    float* result_planes;
  };

  /// A tile's first result.
  struct Corner {
    int64_t image;
    Pair at;
  };

  /// While the weights stay in a cache, each thread takes small batches of its own, whose planes stay in its
  /// nearest. Larger weights are better read once for many tiles, each thread reading a part.
  void choose_batches() {
    constexpr int64_t cached_bytes = 4 << 20;
    const bool cached = packed_bytes(1) <= cached_bytes;
    shares_batches_ = cached && tiles_ / 18 >= threads_;
    batches_ = ceil_div(tiles_, cached ? 30 : 72);
    if (shares_batches_) batches_ = round_up(batches_, threads_);
    most_tiles_ = ceil_div(tiles_, batches_);
  }

  static int64_t row_of(int64_t channels) { return round_up(channels, line_floats); }

  /// An odd number of cache lines, so that a tile's planes fall in different sets.
  int64_t plane_of(int64_t channels) const { return most_tiles_ * row_of(channels) | line_floats; }

  int64_t batch_bytes() const {
    return planes_ * (plane_of(channels_) + plane_of(filters_)) * int64_t{sizeof(float)};
  }

  int64_t products() const { return planes_ * multiplier_.strip_count(); }

  Batch batch_at(int64_t index, std::byte* const* buffers, std::byte* scratch) const {
    const int64_t first = tiles_ * index / batches_;
    return {first, tiles_ * (index + 1) / batches_ - first, buffers, as<float>(scratch),
            as<float>(scratch) + planes_ * plane_of(channels_)};
  }

  Corner corner_of(int64_t tile) const {
    const int64_t line = tile / grid_.across;
    return {line / grid_.down, {line % grid_.down * tile_, tile % grid_.across * tile_}};
  }

  /// The channels of the pixel at an offset in a result's window.
  const float* pixel(const Batch& batch, const Corner& corner, int64_t down, int64_t across) const {
    const int64_t y = corner.at.down + down - pad_.down;
    const int64_t x = corner.at.across + across - pad_.across;
    if (y < 0 || y >= data_.down || x < 0 || x >= data_.across) return zeros_.data();
    return as<float>(batch.buffers[0]) + ((corner.image * data_.down + y) * data_.across + x) * channels_;
  }

  /// The scale that WinogradLoops::weights wants for a filter, from a sample of its channels. Without one,
  /// a filter of tiny weights would always be left to the fallback.
  float scale_of(int64_t filter) const {
    const int64_t samples = std::min<int64_t>(channels_, 32);
    const Strides& strides = given_.strides;
    float total = 0;
    float agreeing = 0;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const float* first =
          floats_of(given_) + filter * strides[0] + tap / 3 * strides[2] + tap % 3 * strides[3];
      float sum = 0;
      for (int64_t k = 0; k < samples; ++k) {
        float weight = 0;
        std::memcpy(&weight, first + k * (channels_ / samples) * strides[1], sizeof weight);
        sum += weight;
        total += std::abs(weight);
      }
      agreeing += std::abs(sum);
    }
    if (agreeing > winograd_most_agreement * total) return std::numeric_limits<float>::infinity();
    return total > 0 ? 1 / std::clamp(total, 0x1p-120F, 1.0F) : 1;
  }

  void transform_weights(float* packed, const ProductRequest& request) const {
    std::vector<float> scales(filters_);
    for (int64_t filter = 0; filter < filters_; ++filter) scales[filter] = scale_of(filter);
    const Strides& strides = given_.strides;
    const int64_t chunks = multiplier_.chunk_count();
    const int64_t room = 10 * multiplier_.largest_block();
    const Memory scratch = allocate_host(request.threads * room * int64_t{sizeof(float)});
    const auto transform = [&](int64_t block, int lane) {
      const int64_t count = multiplier_.block_count(block / chunks, block % chunks);
      float* taps = as<float>(scratch.get()) + lane * room;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const Stretch terms{tap / 3 * strides[2] + tap % 3 * strides[3], channels_};
        multiplier_.pack_block({{floats_of(given_), strides[1], strides[0]}, {&terms, 1}}, block / chunks,
                               block % chunks, taps + tap * count);
      }
      const Stretch terms{0, channels_};
      multiplier_.pack_block({{scales.data(), 0, 1}, {&terms, 1}}, block / chunks, block % chunks,
                             taps + 9 * count);
      loops_.weights(taps, count, packed + multiplier_.block_offset(block / chunks, block % chunks),
                     multiplier_.packed_count());
    };
    request.loader.parallel.run(multiplier_.strip_count() * chunks, request.threads, transform);
  }

  void transform_data(const Batch& batch, int64_t begin, int64_t end) const {
    std::array<const float*, most_pixels> pixels;
    for (int64_t k = begin; k < end; ++k) {
      const Corner corner = corner_of(batch.first + k);
      for (int64_t down = 0; down < side_; ++down) {
        for (int64_t across = 0; across < side_; ++across)
          pixels[down * side_ + across] = pixel(batch, corner, down, across);
      }
      loops_.data(pixels.data(), channels_, batch.data_planes + k * row_of(channels_), plane_of(channels_));
    }
  }

  void multiply(const Batch& batch, int64_t begin, int64_t end) const {
    const int64_t strips = multiplier_.strip_count();
    const auto weights_of = [&](int64_t item) {
      return weights_.get() + std::min(item / strips, weight_planes_ - 1) * multiplier_.packed_count();
    };
    for (int64_t item = begin; item < end; ++item) {
      const int64_t plane = item / strips;
      const int64_t next = (item + 1) % products();
      multiplier_.multiply(
          {{batch.data_planes + plane * plane_of(channels_), row_of(channels_), 1}, nullptr, batch.count},
          weights_of(item), item % strips,
          {batch.result_planes + plane * plane_of(filters_), row_of(filters_)},
          multiplier_.start_of(weights_of(next), next % strips));
    }
  }

  /// Where a tile's results go.
  struct Tile {
    Corner corner;
    Target out;
    int64_t height;
    int64_t width;
    float* planes;
  };

  Tile tile_at(const Batch& batch, int64_t index) const {
    const Target whole{as<float>(batch.buffers[result_]), filters_, &epilogue_, batch.buffers};
    const Corner corner = corner_of(batch.first + index);
    return {corner,
            whole.at((corner.image * results_.down + corner.at.down) * results_.across + corner.at.across, 0),
            std::min(tile_, results_.down - corner.at.down),
            std::min(tile_, results_.across - corner.at.across),
            batch.result_planes + index * row_of(filters_)};
  }

  float* doubts_of(const Tile& tile) const { return tile.planes + side_ * side_ * plane_of(filters_); }

  void transform_results(const Batch& batch, int64_t begin, int64_t end, std::byte* scratch) const {
    std::array<Tile, WinogradFallback::most_places / 4> doubtful;
    size_t count = 0;
    for (int64_t index = begin; index < end; ++index) {
      const Tile tile = tile_at(batch, index);
      Target out = tile.out;
      if (loops_.doubts(doubts_of(tile), plane_of(filters_), filters_, channels_, tile.height, tile.width)) {
        doubtful[count++] = tile;
        out.epilogue = nullptr;
      }
      loops_.results(tile.planes, plane_of(filters_), filters_, out, results_.across, tile.height,
                     tile.width);
      if (count * tile_ * tile_ == WinogradFallback::most_places || (count > 0 && index + 1 == end))
        replace_doubtful(batch, std::span(doubtful).first(std::exchange(count, 0)), scratch);
    }
  }

  /// The tiles' results have been stored without the epilogue, which follows here.
  void replace_doubtful(const Batch& batch, std::span<const Tile> tiles, std::byte* scratch) const {
    std::array<WinogradFallback::Place, WinogradFallback::most_places> places;
    size_t count = 0;
    for (const Tile& tile : tiles) {
      for (int64_t k = 0; k < tile.height * tile.width; ++k) {
        const Pair at{k / tile.width, k % tile.width};
        WinogradFallback::Place& place = places[count++];
        for (int64_t tap = 0; tap < 9; ++tap)
          place.window[tap] = pixel(batch, tile.corner, at.down + tap / 3, at.across + tap % 3);
        place.doubts = doubts_of(tile);
        place.out = tile.out.at(at.down * results_.across + at.across, 0).data;
      }
    }
    fallback_.run(std::span(places).first(count), scratch);
    for (const Tile& tile : tiles) {
      for (int64_t down = 0; down < tile.height; ++down)
        finish_(tile.out.at(down * results_.across, 0), epilogue_.ops, tile.width, filters_);
    }
  }

  WinogradLoops loops_;
  FinishLoop finish_ = finish_loop();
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
  Pair grid_;  ///< Of tiles, on one image.
  int64_t tiles_;
  size_t result_;
  Multiplier multiplier_;
  Epilogue epilogue_;
  WinogradFallback fallback_;
  std::vector<float> zeros_;
  int threads_;
  Packed weights_;
  bool shares_batches_ = false;
  int64_t batches_ = 0;
  int64_t most_tiles_ = 0;  ///< In a batch.
};

}  // namespace

KernelPointer compile_winograd(const Conv& conv, const ProductRequest& request) {
  return conv.winograd_tile != 0 ? std::make_unique<Winograd>(conv, request) : nullptr;
}

}  // namespace graphrun::cpu
