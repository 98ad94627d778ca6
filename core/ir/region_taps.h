// Which pixels a bin of a RegionPool reads along one axis, and with what weights. The weight of a pixel of
// the image is the product of its two axes' weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "core/ir/primitive.h"

namespace graphrun {

template <typename T>
struct RegionTap {
  int64_t pixel;
  T weight;
};

template <typename T>
struct BinTaps {
  std::span<const RegionTap<T>> taps;
  bool leaves_image = false;  ///< Some sample lies outside the image, and so is 0.
};

/// Returns the most samples of a bin that are visited on an axis of `size` pixels. Unless their number is
/// given, they are over half a pixel apart, which bounds the work for a huge region.
constexpr int64_t most_samples(const RegionPool& pool, int64_t size) {
  return pool.samples > 0 ? pool.samples : (2 * size) + 8;
}

constexpr int64_t most_taps(const RegionPool& pool, int64_t size) {
  return pool.kind == RegionPool::Kind::largest_pixel ? size : 2 * most_samples(pool, size);
}

/// Lists the taps of one of the bins that divide the stretch from `low` on, each of which is `length` long.
/// `room` must hold most_taps().
template <typename T>
BinTaps<T> taps_of_bin(const RegionPool& pool, T low, T length, int64_t bin, int64_t size,
                       RegionTap<T>* room) {
  const auto bound = static_cast<T>(size);
  RegionTap<T>* end = room;
  if (pool.kind == RegionPool::Kind::largest_pixel) {
    const auto pixel = [&](T at) { return at > 0 ? (at < bound ? static_cast<int64_t>(at) : size) : 0; };
    const int64_t last = pixel(std::ceil(static_cast<T>(bin + 1) * length) + low);
    for (int64_t at = pixel(std::floor(static_cast<T>(bin) * length) + low); at < last; ++at)
      *end++ = {at, 1};
    return {{room, end}};
  }

  const bool averages = pool.kind == RegionPool::Kind::average;
  const T count = pool.samples > 0 ? static_cast<T>(pool.samples) : std::ceil(length);
  if (!(count > 0) || size == 0) return {};
  const T start = low + (static_cast<T>(bin) * length);
  // Of the samples before the image, only the last one or two are visited.
  const T before = pool.samples > 0 ? 0 : std::ceil(((-1 - start) * count / length) - T{1.5});
  const T first = before > 0 ? std::min(before, count - 1) : 0;
  const auto add = [&](int64_t pixel, T weight) {
    RegionTap<T>* same =
        std::ranges::find(end - std::min<ptrdiff_t>(end - room, 2), end, pixel, &RegionTap<T>::pixel);
    if (!averages || same == end) *(same = end++) = {pixel, 0};
    same->weight += averages ? weight / count : weight;
  };
  bool leaves_image = false;
  for (int64_t k = 0; k < most_samples(pool, size) && first + static_cast<T>(k) < count; ++k) {
    const T at = start + ((first + static_cast<T>(k) + T{0.5}) * length / count);
    if (!(at >= -1 && at <= bound)) {
      leaves_image = true;
      continue;
    }
    const T inside = std::clamp<T>(at, 0, bound - 1);
    const int64_t pixel = std::min(static_cast<int64_t>(inside), size - 1);
    const T rest = inside - static_cast<T>(pixel);
    add(pixel, 1 - rest);
    add(std::min(pixel + 1, size - 1), rest);
  }
  return {{room, end}, leaves_image};
}

/// Returns what a bin's result is before any pixel is combined with it.
template <typename T>
T start_of_bin(const RegionPool& pool, const BinTaps<T>& down, const BinTaps<T>& across) {
  const auto is_inside = [](const BinTaps<T>& bin) { return !bin.taps.empty() && !bin.leaves_image; };
  const bool is_open = pool.kind != RegionPool::Kind::average && is_inside(down) && is_inside(across);
  return is_open ? -std::numeric_limits<T>::infinity() : 0;
}

}  // namespace graphrun
