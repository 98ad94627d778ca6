#include "core/ir/strides.h"

#include <algorithm>
#include <numeric>

#include "core/base/overloaded.h"

namespace graphrun {
namespace {

/// Walks both shapes from the innermost axis. Each run of old axes that is evenly spaced in memory must
/// be filled exactly by whole new axes.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& wanted) {
  if (is_row_major(shape, strides)) return row_major_strides(wanted);
  Strides result(wanted.size(), 0);
  size_t old_axis = shape.size();
  int64_t unfilled = 1;  // This many elements of the current run have no new axis yet.
  int64_t stride = 0;
  for (size_t axis = wanted.size(); axis-- > 0;) {
    while (unfilled % wanted[axis] != 0) {
      --old_axis;
      if (shape[old_axis] == 1) continue;
      if (unfilled == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * unfilled) return std::nullopt;
      unfilled *= shape[old_axis];
    }
    result[axis] = stride;
    stride *= wanted[axis];
    unfilled /= wanted[axis];
  }
  return result;
}

}  // namespace

std::optional<Layout> layout_of_view(const View& view, const Shape& shape, const Layout& layout) {
  Layout result{.base = layout.base, .offset = layout.offset};
  bool possible = true;
  match(
      view.how,
      [&](const Reshape& reshape) {
        const std::optional<Strides> strides = reshaped_strides(shape, layout.strides, sizes(reshape.dims));
        possible = strides.has_value();
        result.strides = strides.value_or(Strides());
      },
      [&](const Transpose& transpose) {
        for (const int axis : transpose.permutation) result.strides.push_back(layout.strides[axis]);
      },
      [&](const Slice& slice) {
        const bool empty = product(slice.dims).size == 0;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          result.offset += empty ? 0 : slice.starts[axis].size * layout.strides[axis];
          result.strides.push_back(layout.strides[axis] *
                                   (slice.dims[axis].size > 1 ? slice.steps[axis] : 1));
        }
      },
      [&](const Broadcast& broadcast) {
        result.strides.assign(broadcast.dims.size(), 0);
        const size_t added = broadcast.dims.size() - shape.size();
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          if (shape[axis] == broadcast.dims[added + axis].size)
            result.strides[added + axis] = layout.strides[axis];
        }
      });
  return possible ? std::optional(result) : std::nullopt;
}

Strides strides_in_order(const Shape& shape, const Axes& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t k = order.size(); k-- > 0;) {
    strides[order[k]] = stride;
    stride *= std::max<int64_t>(shape[order[k]], 1);
  }
  return strides;
}

std::optional<Axes> dense_order(const Shape& shape, const Strides& strides) {
  Axes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_row_major(shape, strides)) return order;
  // An axis of size 1 may have any stride, so it is put first.
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return shape[axis] == 1 ? INT64_MAX : strides[axis]; });
  return same_strides(shape, strides, strides_in_order(shape, order)) ? std::optional(order) : std::nullopt;
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  if (std::ranges::count(shape, 0) > 0) return true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

Axes channels_last_order(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace graphrun
