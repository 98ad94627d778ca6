// A walk maps an operand's positions to offsets in memory, using as few axes as possible.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "core/device/kernel.h"

namespace graphrun::cpu {

class Walk {
 public:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;

    bool operator==(const Axis&) const = default;
  };

  Walk() = default;
  Walk(std::span<const int64_t> shape, std::span<const int64_t> strides);
  explicit Walk(const Operand& operand) : Walk(operand.shape, operand.strides) {}

  bool operator==(const Walk&) const = default;

  /// The columns and the rows are the two innermost axes. Both always exist, if only with size 1.
  Axis columns() const { return axes_[0]; }
  Axis rows() const { return axes_[1]; }

  /// Returns whether each element's offset is its position.
  bool dense() const { return columns().stride == 1 && rows().size == 1; }

  /// Returns the number of positions after which the elements repeat, if they do.
  std::optional<int64_t> period() const;

  /// Returns the strides that visit the same elements in `shape`, if any do. An axis of size 1 gets 0.
  std::optional<Strides> strides_in(std::span<const int64_t> shape) const;

  /// Positions beyond the last start again from the first.
  int64_t offset_of(int64_t position) const {
    int64_t offset = 0;
    for (const Axis& axis : axes_) {
      if (position < axis.size) return offset + (position * axis.stride);
      offset += position % axis.size * axis.stride;
      position /= axis.size;
    }
    return offset;
  }

  struct Rectangle {
    int64_t offset;  ///< This is the first element's.
    int64_t done;    ///< This is the first element's position, less the start.
    int64_t rows;
    int64_t columns;
    int64_t row_stride;  ///< The rows' offsets are this far apart.
    int64_t pitch;       ///< The rows' positions are this far apart.
  };

  /// Covers `count` positions from `start` on with calls of visit(rectangle). The columns are always the
  /// innermost axis. The rows are the next one, or the one after it if that makes for fewer calls.
  template <typename Visit>
  void for_each_rectangle(int64_t start, int64_t count, const Visit& visit) const {
    const int64_t length = columns().size;
    const auto [height, row_stride] = rows();
    const Axis third = axes_.size() > 2 ? axes_[2] : Axis{};
    int64_t column = start % length;
    int64_t row = start / length % height;
    for (int64_t done = 0; done < count; column = 0) {
      const int64_t left = count - done;
      const int64_t offset = offset_of(start + done);
      const int64_t plane = height * length;
      if (column == 0 && row == 0 && third.size > height && left > height * plane) {
        const int64_t planes = std::min(left / plane, third.size - ((start + done) / plane % third.size));
        for (int64_t k = 0; k < height; ++k)
          visit(
              Rectangle{offset + (k * row_stride), done + (k * length), planes, length, third.stride, plane});
        done += planes * plane;
        continue;
      }
      const int64_t width = std::min(length - column, left);
      const int64_t lines = width < length ? 1 : std::min(left / length, height - row);
      visit(Rectangle{offset, done, lines, width, row_stride, width});
      done += lines * width;
      row = row + lines == height ? 0 : row + lines;
    }
  }

 private:
  std::vector<Axis> axes_;  ///< The innermost axis comes first.
};

/// Returns the axes longer than 1, from the one with the largest stride to the one with the smallest.
Axes memory_order(std::span<const int64_t> shape, std::span<const int64_t> strides);

}  // namespace graphrun::cpu
