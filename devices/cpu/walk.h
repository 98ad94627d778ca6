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
      offset += position % axis.size * axis.stride;
      position /= axis.size;
    }
    return offset;
  }

  /// Covers `count` positions from `start` on with rectangles of the two innermost axes, calling
  /// visit(the first element's offset, its position less `start`, rows, columns).
  template <typename Visit>
  void for_each_rectangle(int64_t start, int64_t count, const Visit& visit) const {
    const int64_t length = columns().size;
    for (int64_t done = 0; done < count;) {
      const int64_t position = start + done;
      const int64_t width = std::min(length - position % length, count - done);
      const int64_t height =
          width < length ? 1
                         : std::min((count - done) / length, rows().size - position / length % rows().size);
      visit(offset_of(position), done, height, width);
      done += height * width;
    }
  }

 private:
  std::vector<Axis> axes_;  ///< The innermost axis comes first.
};

/// Returns the axes longer than 1, from the one with the largest stride to the one with the smallest.
Axes memory_order(std::span<const int64_t> shape, std::span<const int64_t> strides);

}  // namespace graphrun::cpu
