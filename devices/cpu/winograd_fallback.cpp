#include "devices/cpu/winograd_fallback.h"

#include <algorithm>
#include <cstring>

#include "devices/cpu/weight_store.h"

namespace graphrun::cpu {

WinogradFallback::WinogradFallback(const Operand& weights)
    : weights_(weights), channels_(weights.shape[1]), multiplier_(most_places, depth()) {}

/// The scratch memory holds the windows, and then the filters. One tap's pixels pass through the second part.
int64_t WinogradFallback::scratch_bytes() const {
  static_assert(most_places <= 9 * most_filters);
  return round_up((most_places + most_filters) * depth() * int64_t{sizeof(float)}, buffer_alignment);
}

void WinogradFallback::run(std::span<const Place> places, std::byte* scratch) const {
  auto* windows = reinterpret_cast<float*>(scratch);
  float* terms = windows + most_places * depth();
  gather_windows(places, terms, windows);

  std::array<int64_t, most_filters> chosen;
  std::array<float, most_filters * most_places> sums;
  for (int64_t filter = 0; filter < weights_.shape[0];) {
    int64_t count = 0;
    for (; filter < weights_.shape[0] && count < most_filters; ++filter) {
      if (std::ranges::none_of(places, [&](const Place& place) { return place.doubts[filter] != 0; }))
        continue;
      gather_filter(filter, terms + count * depth());
      chosen[count++] = filter;
    }
    if (count == 0) return;
    multiplier_.multiply_in_place({{terms, depth(), 1}, nullptr, count}, {windows, most_places, 1}, 0,
                                  {sums.data(), most_places});
    for (int64_t row = 0; row < count; ++row) {
      for (size_t k = 0; k < places.size(); ++k) {
        if (places[k].doubts[chosen[row]] != 0) places[k].out[chosen[row]] = sums[row * most_places + k];
      }
    }
  }
}

/// Writes [channel, tap, place], with zeros for the places that are absent.
void WinogradFallback::gather_windows(std::span<const Place> places, float* pixels, float* windows) const {
  std::fill(pixels + std::ssize(places) * channels_, pixels + most_places * channels_, 0.0F);
  for (int64_t tap = 0; tap < 9; ++tap) {
    for (int64_t k = 0; k < std::ssize(places); ++k)
      std::copy_n(places[k].window[tap], channels_, pixels + k * channels_);
    copy_(Plane<const float>{pixels, 1, channels_}.as<const std::byte>(),
          Plane<float>{windows + tap * most_places, 9 * most_places, 1}.as<std::byte>(), channels_,
          most_places);
  }
}

/// Writes [channel, tap]. The weights may be misaligned, so they are copied as bytes.
void WinogradFallback::gather_filter(int64_t filter, float* terms) const {
  const Strides& strides = weights_.strides;
  const float* first = floats_of(weights_) + filter * strides[0];
  if (strides[1] == 9 && strides[2] == 3 && strides[3] == 1) {
    std::memcpy(terms, first, depth() * sizeof(float));
    return;
  }
  for (int64_t channel = 0; channel < channels_; ++channel) {
    for (int64_t tap = 0; tap < 9; ++tap)
      std::memcpy(terms++, first + channel * strides[1] + tap / 3 * strides[2] + tap % 3 * strides[3],
                  sizeof(float));
  }
}

}  // namespace graphrun::cpu
