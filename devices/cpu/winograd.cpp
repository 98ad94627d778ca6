// 3x3 convolutions by Winograd's method. A batch of tiles is transformed into planes, each plane is
// multiplied by its own transformed weights, and the products are transformed back.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "devices/cpu/multiplier.h"
#include "devices/cpu/product.h"
#include "devices/cpu/shares.h"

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
        zeros_(channels_),
        shares_(request.threads) {
    choose_batches();
    weights_ = request.loader.weights.get(given_, fmt::format("winograd {} {}", tile_, multiplier_.form()),
                                          side_ * side_ * multiplier_.packed_count(),
                                          [&](float* packed) { transform_weights(packed, request); });
  }

  void run(std::byte* const* buffers, const Workspace& workspace) override {
    if (shares_batches_) {
      shares_.run(workspace.parallel, batches_, 1, [&](int64_t index, int64_t /*end*/, int lane) {
        if (workspace.cancellation.requested()) return;
        const Batch batch = batch_at(index, buffers, workspace.scratch + lane * batch_bytes());
        transform_data(batch, 0, batch.count);
        multiply(batch, 0, products());
        transform_results(batch, 0, batch.count);
      });
      return;
    }
    for (int64_t index = 0; index < batches_ && !workspace.cancellation.requested(); ++index) {
      const Batch batch = batch_at(index, buffers, workspace.scratch);
      const auto share = [&](int64_t count, auto phase) {
        shares_.run(workspace.parallel, count, 4,
                    [&](int64_t begin, int64_t end, int /*lane*/) { (this->*phase)(batch, begin, end); });
      };
      share(batch.count, &Winograd::transform_data);
      share(products(), &Winograd::multiply);
      share(batch.count, &Winograd::transform_results);
    }
  }

  std::string name() const override { return fmt::format("Winograd F({0}x{0}, 3x3)", tile_); }
  int64_t scratch_bytes() const override { return batch_bytes() * (shares_batches_ ? shares_.threads() : 1); }

  int64_t packed_bytes(size_t input) const override {
    return input == 1 ? side_ * side_ * multiplier_.packed_count() * int64_t{sizeof(float)} : 0;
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
    const int64_t threads = shares_.threads();
    shares_batches_ = cached && tiles_ >= 18 * threads;
    batches_ = ceil_div(tiles_, cached ? 30 : 72);
    if (shares_batches_) batches_ = round_up(batches_, threads);
    most_tiles_ = ceil_div(tiles_, batches_);
  }

  static int64_t row_of(int64_t channels) { return round_up(channels, line_floats); }

  /// An odd number of cache lines, so that a tile's planes fall in different sets.
  int64_t plane_of(int64_t channels) const { return most_tiles_ * row_of(channels) | line_floats; }

  int64_t batch_bytes() const {
    return side_ * side_ * (plane_of(channels_) + plane_of(filters_)) * int64_t{sizeof(float)};
  }

  int64_t products() const { return side_ * side_ * multiplier_.strip_count(); }

  Batch batch_at(int64_t index, std::byte* const* buffers, std::byte* scratch) const {
    const int64_t first = tiles_ * index / batches_;
    return {first, tiles_ * (index + 1) / batches_ - first, buffers, as<float>(scratch),
            as<float>(scratch) + side_ * side_ * plane_of(channels_)};
  }

  Corner corner_of(int64_t tile) const {
    const int64_t line = tile / grid_.across;
    return {line / grid_.down, {line % grid_.down * tile_, tile % grid_.across * tile_}};
  }

  /// The channels of the pixel at an offset in a result's window; null in the padding.
  const float* pixel(const Batch& batch, const Corner& corner, int64_t down, int64_t across) const {
    const int64_t y = corner.at.down + down - pad_.down;
    const int64_t x = corner.at.across + across - pad_.across;
    if (y < 0 || y >= data_.down || x < 0 || x >= data_.across) return nullptr;
    return as<float>(batch.buffers[0]) + ((corner.image * data_.down + y) * data_.across + x) * channels_;
  }

  void transform_weights(float* packed, const ProductRequest& request) const {
    const Strides& strides = given_.strides;
    const int64_t chunks = multiplier_.chunk_count();
    const int64_t room = 9 * multiplier_.largest_block();
    const Memory scratch = allocate_host(request.threads * room * int64_t{sizeof(float)});
    const auto transform = [&](int64_t block, int lane) {
      const int64_t count = multiplier_.block_count(block / chunks, block % chunks);
      float* taps = as<float>(scratch.get()) + lane * room;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const Stretch terms{tap / 3 * strides[2] + tap % 3 * strides[3], channels_};
        multiplier_.pack_block({{floats_of(given_), strides[1], strides[0]}, {&terms, 1}}, block / chunks,
                               block % chunks, taps + tap * count);
      }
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
        for (int64_t across = 0; across < side_; ++across) {
          const float* found = pixel(batch, corner, down, across);
          pixels[down * side_ + across] = found != nullptr ? found : zeros_.data();
        }
      }
      loops_.data(pixels.data(), channels_, batch.data_planes + k * row_of(channels_), plane_of(channels_));
    }
  }

  void multiply(const Batch& batch, int64_t begin, int64_t end) const {
    const int64_t strips = multiplier_.strip_count();
    const auto weights_of = [&](int64_t item) {
      return weights_.get() + item / strips * multiplier_.packed_count();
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

  void transform_results(const Batch& batch, int64_t begin, int64_t end) const {
    const Target whole{as<float>(batch.buffers[result_]), filters_, &epilogue_, batch.buffers};
    for (int64_t k = begin; k < end; ++k) {
      const Corner corner = corner_of(batch.first + k);
      const Target out =
          whole.at((corner.image * results_.down + corner.at.down) * results_.across + corner.at.across, 0);
      const int64_t height = std::min(tile_, results_.down - corner.at.down);
      const int64_t width = std::min(tile_, results_.across - corner.at.across);
      if (loops_.results(batch.result_planes + k * row_of(filters_), plane_of(filters_), filters_, out,
                         results_.across, height, width)) {
        continue;
      }
      for (int64_t down = 0; down < height; ++down) {
        for (int64_t across = 0; across < width; ++across) {
          convolve_plainly(batch, {corner.image, {corner.at.down + down, corner.at.across + across}},
                           out.at(down * results_.across + across, 0).data);
        }
        finish_(out.at(down * results_.across, 0), epilogue_.ops, width, filters_);
      }
    }
  }

  /// The transforms would spread a NaN over its whole tile, and turn an infinity into NaN. So such a tile is
  /// done again by the definition, from the weights as they were given.
  void convolve_plainly(const Batch& batch, const Corner& place, float* out) const {
    std::array<const float*, 9> window;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const float* x = window[tap] = pixel(batch, place, tap / 3, tap % 3);
      if (x != nullptr && std::any_of(x, x + channels_, [](float value) { return std::isnan(value); }))
        return static_cast<void>(std::fill_n(out, filters_, NAN));
    }
    const Strides& strides = given_.strides;
    const float* given = floats_of(given_);
    for (int64_t filter = 0; filter < filters_; ++filter) {
      float sum = 0;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const float* w = given + filter * strides[0] + tap / 3 * strides[2] + tap % 3 * strides[3];
        for (int64_t c = 0; window[tap] != nullptr && c < channels_; ++c) {
          float weight = 0;
          std::memcpy(&weight, w + c * strides[1], sizeof(float));
          sum += window[tap][c] * weight;
        }
      }
      out[filter] = sum;
    }
  }

  WinogradLoops loops_;
  FinishLoop finish_ = finish_loop();
  int64_t tile_;
  int64_t side_;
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
  std::vector<float> zeros_;
  Shares shares_;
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
