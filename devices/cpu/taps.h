// Which elements of the data a sliding window covers at each of its places.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/device/kernel.h"

namespace graphrun::cpu {

/// Lists the taps of a window that fall on the data. Its places are numbered across the whole batch.
class Taps {
 public:
  struct Counts {
    int64_t on_data = 1;
    int64_t with_pads = 1;
    bool operator==(const Counts&) const = default;
  };

  /// The window covers as many spatial axes as `size` and `weight_strides` have, from the first on.
  Taps(const Window& window, const Shape& size, std::span<const int64_t> weight_strides, const Operand& x,
       const Shape& result)
      : image_stride_(x.strides[0]) {
    for (size_t k = size.size(); k-- > 0;) {
      Axis& axis = axes_.emplace_back(Axis{.data_stride = x.strides[k + 2],
                                           .data_step = window.dilations[k] * x.strides[k + 2],
                                           .weight_step = weight_strides[k]});
      for (int64_t place = 0; place < result[k + 2]; ++place) {
        const int64_t start = place * window.strides[k] - window.pads_before[k];
        const auto taps_before = [&](int64_t bound) {
          return std::min(size[k], ceil_div(std::max<int64_t>(bound - start, 0), window.dilations[k]));
        };
        const int64_t skipped = taps_before(0);
        axis.stretches.push_back(
            {{taps_before(x.shape[k + 2]) - skipped, taps_before(x.shape[k + 2] + window.pads_after[k])},
             start + skipped * window.dilations[k],
             skipped * weight_strides[k]});
      }
      most_ *= std::clamp<int64_t>(x.shape[k + 2], 1, size[k]);
    }
  }

  /// Returns the most taps that fall on the data at any place.
  int64_t most() const { return most_; }

  /// Returns the counts along the innermost axis alone.
  Counts along_line(int64_t place) const { return axes_.front().stretches[place].counts; }

  /// Describes consecutive places of a line, whose taps lie alike.
  struct Run {
    int64_t first;
    int64_t count;
  };

  /// Divides a line of places into runs of at most `longest`. `stride` is the window's along it.
  std::vector<Run> runs(int64_t longest, int64_t stride) const {
    const std::vector<Stretch>& line = axes_.front().stretches;
    std::vector<Run> runs = {{0, 1}};
    for (int64_t place = 1; place < std::ssize(line); ++place) {
      const bool follows =
          line[place].counts == line[place - 1].counts && line[place].first - line[place - 1].first == stride;
      if (!follows || runs.back().count >= longest) runs.push_back({place, 0});
      ++runs.back().count;
    }
    return runs;
  }

  /// Writes each tap's offset in the data to `data`, and its offset in the weights to `weights`, if not null.
  Counts list(int64_t place, int64_t* data, int64_t* weights) const {
    Counts counts;
    data[0] = 0;
    if (weights != nullptr) weights[0] = 0;
    for (const Axis& axis : axes_) {
      const Stretch& stretch = axis.stretches[place % std::ssize(axis.stretches)];
      place /= std::ssize(axis.stretches);
      extend(data, counts.on_data, stretch.counts.on_data, stretch.first * axis.data_stride, axis.data_step);
      if (weights != nullptr)
        extend(weights, counts.on_data, stretch.counts.on_data, stretch.weight_start, axis.weight_step);
      counts.on_data *= stretch.counts.on_data;
      counts.with_pads *= stretch.counts.with_pads;
    }
    extend(data, counts.on_data, 1, place * image_stride_, 0);
    return counts;
  }

 private:
  /// Describes what the window covers of one axis, at one place.
  struct Stretch {
    Counts counts;
    int64_t first;  ///< This is the position of the first tap on the data.
    int64_t weight_start;
  };

  struct Axis {
    std::vector<Stretch> stretches;
    int64_t data_stride;
    int64_t data_step;
    int64_t weight_step;
  };

  /// Repeats `count` offsets `times` over, moved by `start` and by one more `step` each time.
  static void extend(int64_t* offsets, int64_t count, int64_t times, int64_t start, int64_t step) {
    for (int64_t time = times; time-- > 0;) {
      for (int64_t k = 0; k < count; ++k) offsets[time * count + k] = offsets[k] + start + time * step;
    }
  }

  std::vector<Axis> axes_;  ///< The innermost axis comes first.
  int64_t image_stride_;
  int64_t most_ = 1;
};

}  // namespace graphrun::cpu
