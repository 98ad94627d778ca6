// Operators that pick elements by their values, so that the data decides the shapes of the results.
// Each leaves to the device what has a fixed shape, and the picking to the host.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/base/hash.h"
#include "core/ir/axis_split.h"
#include "core/ops/call.h"

namespace graphrun::ops {
namespace {

using Tensors = std::vector<Tensor>;
using Inputs = std::span<const Tensor>;
using Positions = std::vector<int64_t>;

Tensor as_list(const Positions& numbers) { return Tensor::of({std::ssize(numbers)}, numbers); }

int64_t count_true(std::span<const bool> flags) {
  return std::accumulate(flags.begin(), flags.end(), int64_t{0});
}

/// Writes the positions of the true flags, and returns how many they are. `found` has room for one more,
/// which saves a branch that data would make unpredictable.
int64_t find_true(std::span<const bool> flags, Positions& found) {
  int64_t count = 0;
  for (int64_t k = 0; k < std::ssize(flags); ++k) {
    found[count] = k;
    count += static_cast<int64_t>(flags[k]);
  }
  return count;
}

/// Returns the slices of `x` at these positions of an axis.
Tensor take(const Tensor& x, int axis, const Positions& positions) {
  const AxisSplit split(x.shape(), axis);
  Shape shape = x.shape();
  shape[axis] = std::ssize(positions);
  Tensor result(x.dtype(), shape);
  if (result.count() == 0) return result;
  with_bits(x.dtype(), [&]<typename T>() {
    const auto* from = reinterpret_cast<const T*>(x.data());
    auto* to = reinterpret_cast<T*>(result.mutable_data());
    for (int64_t block = 0; block < split.outer; ++block, from += split.length * split.inner) {
      if (split.inner == 1) {
        for (const int64_t position : positions) *to++ = from[position];
      } else {
        for (const int64_t position : positions)
          to = std::copy_n(from + position * split.inner, split.inner, to);
      }
    }
  });
  return result;
}

/// Without the attribute "axis", an operator works on the flattened input.
std::pair<Term, int> input_and_axis(const Call& call) {
  const Term x = call.input(0);
  if (call.has("axis")) return {x, call.axis(x.rank())};
  return {merge_axes(x, 0, x.rank()), 0};
}

// ---- NonZero and Compress.

Tensors coordinates_of_true(Inputs in) {
  const Shape& shape = in[0].shape();
  const std::span<const bool> flags = in[0].values<bool>();
  const int64_t total = count_true(flags);
  Tensor result(DType::int64, {std::ssize(shape), total});
  if (result.count() == 0) return {result};

  int64_t* next = result.mutable_values<int64_t>().data();
  const int64_t last = std::ssize(shape) - 1;
  Positions row(last);
  Positions found(std::min(shape[last], total) + 1);
  for (size_t start = 0; start < flags.size(); start += shape[last]) {
    const int64_t count = find_true(flags.subspan(start, shape[last]), found);
    for (int64_t axis = 0; axis < last; ++axis) std::fill_n(next + axis * total, count, row[axis]);
    std::copy_n(found.begin(), count, next + last * total);
    next += count;
    for (int64_t axis = last - 1; axis >= 0 && ++row[axis] == shape[axis]; --axis) row[axis] = 0;
  }
  return {result};
}

HostWork non_zero(const Call& call) {
  return {{cast(call.input(0), DType::boolean).id()}, coordinates_of_true};
}

/// Returns the slices of `x` whose flags are true. The last flag must be, so that an element can be written
/// before its flag is read.
Tensor keep_flagged(const Tensor& x, int axis, std::span<const bool> flags) {
  const AxisSplit split(x.shape(), axis);
  if (split.inner > 1) {
    Positions kept(count_true(flags) + 1);
    kept.resize(find_true(flags, kept));
    return take(x, axis, kept);
  }
  Shape shape = x.shape();
  shape[axis] = count_true(flags);
  Tensor result(x.dtype(), shape);
  if (result.count() == 0) return result;
  with_bits(x.dtype(), [&]<typename T>() {
    const auto* from = reinterpret_cast<const T*>(x.data());
    auto* to = reinterpret_cast<T*>(result.mutable_data());
    for (int64_t block = 0; block < split.outer; ++block, from += split.length) {
      for (size_t k = 0; k < flags.size(); to += static_cast<int64_t>(flags[k++])) *to = from[k];
    }
  });
  return result;
}

HostWork compress(const Call& call) {
  const auto [x, axis] = input_and_axis(call);
  require_rank(call.input(1), 1, "the condition");
  const auto run = [axis](Inputs in) -> Tensors {
    const std::span<const bool> flags = in[1].values<bool>();
    const int64_t end = flags.rend() - std::find(flags.rbegin(), flags.rend(), true);
    const int64_t length = in[0].shape()[axis];
    if (end > length) refuse("the condition selects position {}, but the axis has only {}", end - 1, length);
    return {keep_flagged(in[0], axis, flags.first(end))};
  };
  return {{x.id(), call.input(1).id()}, run};
}

// ---- Unique.

constexpr uint64_t sign_bit = uint64_t{1} << 63U;

/// Returns a key that sorts as the number does. -0 is 0, and all NaNs are one value, the largest.
uint64_t key_of(double number) {
  if (std::isnan(number)) return std::numeric_limits<uint64_t>::max();
  const auto bits = std::bit_cast<uint64_t>(number == 0 ? 0.0 : number);
  return (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
}

/// The slices of a tensor along an axis, as rows of numbers that compare as the elements do.
class Slices {
 public:
  Slices(const Tensor& x, int axis) : keys_(x.count()) {
    const AxisSplit split(x.shape(), axis);
    width_ = split.lines();
    const Tensor wide = x.cast(is_float(x.dtype()) ? DType::float64 : DType::int64);
    const uint64_t bias = x.dtype() == DType::uint64 ? 0 : sign_bit;
    const auto fill = [&](auto values, auto key) {
      for (int64_t line = 0; line < width_ && !keys_.empty(); ++line) {
        const int64_t first = split.at(line, 0);
        for (int64_t k = 0; k < split.length; ++k)
          keys_[k * width_ + line] = key(values[first + k * split.inner]);
      }
    };
    if (is_float(x.dtype())) {
      fill(wide.values<double>(), key_of);
    } else {
      fill(wide.values<int64_t>(), [&](int64_t number) { return static_cast<uint64_t>(number) ^ bias; });
    }
  }

  std::span<const uint64_t> operator[](int64_t k) const {
    return std::span(keys_).subspan(k * width_, width_);
  }

 private:
  std::vector<uint64_t> keys_;
  int64_t width_ = 0;
};

/// The distinct slices, numbered.
struct Groups {
  Positions first;  ///< Each group first occurs at this slice.
  Positions group;  ///< Each slice belongs to this group.
};

Groups group_in_order_met(const Slices& slices, int64_t count) {
  const auto hash = [&](int64_t k) {
    return std::accumulate(slices[k].begin(), slices[k].end(), uint64_t{0}, hash_mix);
  };
  const auto same = [&](int64_t a, int64_t b) { return std::ranges::equal(slices[a], slices[b]); };
  // The table holds group numbers. It uses open addressing, and is at most half full.
  Positions table(std::bit_ceil(static_cast<uint64_t>(2 * count + 1)), -1);
  Groups groups{.group = Positions(count)};
  for (int64_t k = 0; k < count; ++k) {
    size_t slot = hash(k) & (table.size() - 1);
    while (table[slot] >= 0 && !same(groups.first[table[slot]], k)) slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) {
      table[slot] = std::ssize(groups.first);
      groups.first.push_back(k);
    }
    groups.group[k] = table[slot];
  }
  return groups;
}

void sort_groups(const Slices& slices, Groups& groups) {
  if (groups.first.size() < 2) return;
  // The first key is kept beside the position, since it decides nearly every comparison.
  std::vector<std::pair<uint64_t, int64_t>> order;
  order.reserve(groups.first.size());
  for (const int64_t position : groups.first) order.emplace_back(slices[position][0], position);
  std::ranges::sort(order, [&](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first
                              : std::ranges::lexicographical_compare(slices[a.second], slices[b.second]);
  });
  Positions renumbered(order.size());
  for (int64_t k = 0; k < std::ssize(order); ++k) {
    groups.first[k] = order[k].second;
    renumbered[groups.group[order[k].second]] = k;
  }
  for (int64_t& group : groups.group) group = renumbered[group];
}

HostWork unique(const Call& call) {
  const auto [x, axis] = input_and_axis(call);
  const auto run = [axis, sorted = call.flag("sorted", true)](Inputs in) -> Tensors {
    const Slices slices(in[0], axis);
    Groups groups = group_in_order_met(slices, in[0].shape()[axis]);
    if (sorted) sort_groups(slices, groups);
    Positions counts(groups.first.size());
    for (const int64_t group : groups.group) ++counts[group];
    return {take(in[0], axis, groups.first), as_list(groups.first), as_list(groups.group), as_list(counts)};
  };
  return {{x.id()}, run};
}

// ---- NonMaxSuppression.

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  /// `numbers` are two opposite corners, or if `centred` a centre and a size.
  Box(std::span<const float> numbers, bool centred) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

/// The boxes that were kept, in groups that the compiler tests with vector instructions.
class KeptBoxes {
 public:
  void add(const Box& box) {
    if (count_ % group == 0) groups_.emplace_back();
    Group& last = groups_.back();
    const size_t k = count_++ % group;
    for (size_t axis = 0; axis < 2; ++axis) {
      last.low[axis][k] = box.low[axis];
      last.high[axis][k] = box.high[axis];
    }
    last.area[k] = box.area();
  }

  /// Whether the intersection with some box is more than `limit` of the union.
  bool overlap(const Box& box, float limit) const {
    const float area = box.area();
    return std::ranges::any_of(groups_, [&](const Group& kept) {
      int hits = 0;
      for (size_t k = 0; k < group; ++k) {
        const auto shared = [&](size_t axis) {
          const float high = kept.high[axis][k];
          const float low = kept.low[axis][k];
          return (high < box.high[axis] ? high : box.high[axis]) -
                 (low > box.low[axis] ? low : box.low[axis]);
        };
        const float intersection = shared(0) * shared(1);
        const bool is_large = intersection / (area + kept.area[k] - intersection) > limit;
        hits +=
            static_cast<int>(shared(0) > 0) & static_cast<int>(shared(1) > 0) & static_cast<int>(is_large);
      }
      return hits != 0;
    });
  }

 private:
  static constexpr size_t group = 16;

  /// An unused place holds an empty box, which overlaps nothing.
  struct Group {
    std::array<std::array<float, group>, 2> low{};
    std::array<std::array<float, group>, 2> high{};
    std::array<float, group> area{};
  };

  std::vector<Group> groups_;
  size_t count_ = 0;
};

struct Suppression {
  bool centred = false;
  int64_t most = 0;
  float overlap_limit = 0;
  std::optional<float> score_limit;

  /// Returns the boxes to keep, best first. Of equal scores the earlier box wins, and NaN never does.
  Positions keep(std::span<const float> boxes, std::span<const float> scores) const {
    std::vector<std::pair<float, int64_t>> candidates;
    for (int64_t k = 0; k < std::ssize(scores); ++k) {
      if (score_limit ? scores[k] > *score_limit : !std::isnan(scores[k]))
        candidates.emplace_back(scores[k], -k);
    }
    std::ranges::make_heap(candidates);
    Positions kept;
    KeptBoxes kept_boxes;
    for (; !candidates.empty() && std::ssize(kept) < most; candidates.pop_back()) {
      std::ranges::pop_heap(candidates);
      const int64_t k = -candidates.back().second;
      const Box box(boxes.subspan(4 * k, 4), centred);
      if (kept_boxes.overlap(box, overlap_limit)) continue;
      kept.push_back(k);
      kept_boxes.add(box);
    }
    return kept;
  }
};

/// The inputs are the boxes, the scores, and the limits on the count, the overlap and perhaps the score.
Tensors suppress(Inputs in, bool centred) {
  Suppression how{centred, in[2].integer_at(0), in[3].values<float>()[0]};
  if (in.size() > 4) how.score_limit = in[4].values<float>()[0];
  if (!(how.overlap_limit >= 0 && how.overlap_limit <= 1))
    refuse("iou_threshold must be from 0 to 1, not {}", how.overlap_limit);
  const int64_t classes = in[1].shape()[1];
  const int64_t count = in[1].shape()[2];
  Positions rows;
  for (int64_t list = 0; list * count < in[1].count(); ++list) {
    const int64_t image = list / classes;
    for (const int64_t box : how.keep(in[0].values<float>().subspan(image * count * 4, count * 4),
                                      in[1].values<float>().subspan(list * count, count))) {
      rows.insert(rows.end(), {image, list % classes, box});
    }
  }
  return {Tensor::of({std::ssize(rows) / 3, 3}, rows)};
}

HostWork non_max_suppression(const Call& call) {
  const Term scores = call.input(1);
  require_rank(scores, 3, "the scores");
  require_shape(call.input(0), {scores.dim(0), scores.dim(2), 4}, "the boxes");
  const auto limit = [&](size_t position, DType dtype, std::string_view name) {
    const std::optional<Term> given = call.nonempty_input(position);
    return (given ? cast(as_scalar(*given, name), dtype) : filled(call.builder(), dtype, {}, 0)).id();
  };
  HostWork work{
      {cast(call.input(0), DType::float32).id(), cast(scores, DType::float32).id(),
       limit(2, DType::int64, "max_output_boxes_per_class"), limit(3, DType::float32, "iou_threshold")},
      [centred = call.flag("center_point_box")](Inputs in) { return suppress(in, centred); }};
  if (call.nonempty_input(4)) work.inputs.push_back(limit(4, DType::float32, "score_threshold"));
  return work;
}

}  // namespace

Operators selection_operators() {
  // clang-format off
  return {
      {"NonZero", 9, all_types, {"X"}, {}, non_zero},
      {"Compress", 9, all_types, {"input", typed("condition", DType::boolean)}, {"axis"}, compress},
      {"Unique", 11, all_types, {"X"}, {"axis", "sorted"}, unique},
      {"NonMaxSuppression", 10, float_types,
       {"boxes", "scores", indices("max_output_boxes_per_class").optional(),
        typed("iou_threshold", float_types).optional(), typed("score_threshold", float_types).optional()},
       {"center_point_box"}, non_max_suppression},
  };
  // clang-format on
}

}  // namespace graphrun::ops
