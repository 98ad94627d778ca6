// Sort orders only a row's candidates: the elements for which `count` better ones are not yet known.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "core/ir/scalar_math.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/simd/loops.h"

namespace graphrun::cpu {
namespace {

__extension__ using Wide = unsigned __int128;

/// Returns an unsigned number that sorts as `x` does.
template <typename Key, typename T>
Key ascending_key(T x) {
  constexpr int top = (8 * sizeof(Key)) - 1;
  constexpr Key sign = Key{1} << top;
  if constexpr (std::is_floating_point_v<T>) {
    using Real = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
    // Adding 0 makes -0 equal to 0.
    const auto bits = std::bit_cast<Key>(static_cast<Real>(x) + Real{0});
    return scalar::is_nan(x) ? ~Key{0} : bits ^ (-(bits >> top) | sign);
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? sign : 0);
  }
}

/// Moves the best `count` to the front, in order. A few are found one after another, which needs no branches.
template <typename Ranked>
void order_best(Ranked* ranked, int64_t count, int64_t total) {
  constexpr int64_t few = 16;
  if (count > few || total > 4 * few) {
    std::nth_element(ranked, ranked + count, ranked + total);
    return std::sort(ranked, ranked + count);
  }
  std::array<Ranked, few> best;
  for (int64_t k = 0; k < count; ++k) {
    // Those that were found already wrap around, and become the largest.
    const Ranked least = k == 0 ? 0 : best[k - 1] + 1;
    Ranked gap = ~Ranked{0};
    for (const Ranked candidate : std::span(ranked, total)) gap = std::min(gap, candidate - least);
    best[k] = least + gap;
  }
  std::copy_n(best.begin(), count, ranked);
}

/// An element's rank has its key in the upper half, and its position, which makes the sort stable, in the
/// lower.
template <typename T, typename Key>
class RowSorter {
  using Ranked = std::conditional_t<sizeof(Key) == 4, uint64_t, Wide>;

 public:
  RowSorter(const Sort& sort, const Operand& x)
      : length_(x.shape.back()),
        count_(sort.count.size()),
        descending_(sort.descending),
        groups_(round_up(2 * count_, 16)),
        extremes_(reduce_loop(descending_ ? Combiner::max : Combiner::min, x.dtype)),
        sieve_(sieve_loop(x.dtype)) {}

  int64_t scratch_bytes() const {
    return (room() * int64_t{sizeof(Ranked)}) +
           std::max<int64_t>(groups_ * sizeof(T), stretch * sizeof(int32_t));
  }

  void run(std::byte* const* buffers, int64_t row, std::byte* scratch) const {
    const T* x = as<T>(buffers[0]) + (row * length_);
    auto* ranked = as<Ranked>(scratch);
    int64_t total = length_;
    if (length_ >= 4 * groups_) {
      total = find_candidates(x, ranked, scratch + (room() * sizeof(Ranked)));
    } else {
      for (int64_t k = 0; k < length_; ++k) ranked[k] = rank(x, k);
    }
    order_best(ranked, count_, total);
    for (int64_t k = 0; k < count_; ++k) {
      const int64_t position = position_of(ranked[k]);
      as<T>(buffers[1])[(row * count_) + k] = x[position];
      as<int64_t>(buffers[2])[(row * count_) + k] = position;
    }
  }

 private:
  static constexpr int64_t stretch = 1024;

  int64_t room() const { return std::min(length_, (4 * groups_) + stretch); }

  Ranked rank(const T* x, int64_t k) const {
    const Key key = ascending_key<Key>(x[k]);
    return (Ranked{descending_ ? ~key : key} << (8 * sizeof(Key))) | static_cast<Key>(k);
  }

  static int64_t position_of(Ranked rank) { return static_cast<int64_t>(static_cast<Key>(rank)); }

  /// Returns `x` itself if no number is better.
  T next_better(T x) const {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_floating_point_v<T>) {
      return std::nextafter(x, descending_ ? Limits::infinity() : -Limits::infinity());
    } else {
      return x == (descending_ ? Limits::max() : Limits::min()) ? x
                                                                : static_cast<T>(descending_ ? x + 1 : x - 1);
    }
  }

  /// Deals the row into groups. Each has an element as good as its extreme, so nothing that is worse than the
  /// extremes of `count` groups is wanted.
  T first_bound(const T* x, Ranked* ranked, T* extremes) const {
    std::copy_n(x, groups_, extremes);
    extremes_(reinterpret_cast<const std::byte*>(x + groups_), reinterpret_cast<std::byte*>(extremes), 1,
              (length_ / groups_) - 1, groups_);
    for (int64_t k = 0; k < groups_; ++k) ranked[k] = rank(extremes, k);
    order_best(ranked, count_, groups_);
    return extremes[position_of(ranked[count_ - 1])];
  }

  int64_t find_candidates(const T* x, Ranked* ranked, std::byte* spare) const {
    T bound = first_bound(x, ranked, as<T>(spare));
    Ranked worst = ~Ranked{0};
    int64_t total = 0;
    for (int64_t first = 0; first < length_; first += stretch) {
      const int64_t found =
          sieve_(reinterpret_cast<const std::byte*>(x + first), std::min(stretch, length_ - first),
                 reinterpret_cast<const std::byte*>(&bound), descending_, as<int32_t>(spare));
      for (const int32_t k : std::span(as<int32_t>(spare), found)) {
        ranked[total] = rank(x, first + k);
        total += ranked[total] <= worst ? 1 : 0;
      }
      if (total < 4 * groups_) continue;
      std::nth_element(ranked, ranked + count_ - 1, ranked + total);
      worst = ranked[count_ - 1];
      // A later element must be strictly better, so a row of ties does not all pass the sieve.
      bound = next_better(x[position_of(worst)]);
      total = count_;
    }
    return total;
  }

  int64_t length_;
  int64_t count_;
  bool descending_;
  int64_t groups_;
  ReduceLoop extremes_;
  SieveLoop sieve_;
};

template <typename T, typename Key>
KernelPointer compile_sort(const Sort& sort, const KernelRequest& request) {
  constexpr int64_t cost_of_kept = 256;
  const Operand& x = request.inputs[0];
  const RowSorter<T, Key> sorter(sort, x);
  const int64_t length = x.shape.back();
  const Work work(request, x.count() / length, (4 * length) + (cost_of_kept * sort.count.size()),
                  sorter.scratch_bytes());
  return make_kernel("sort", work, [=](std::byte* const* buffers, int64_t row, std::byte* scratch) {
    sorter.run(buffers, row, scratch);
  });
}

}  // namespace

KernelPointer compile_primitive(const Sort& sort, const KernelRequest& request) {
  return with_type(request.inputs[0].dtype, [&]<typename T>() {
    if constexpr (sizeof(T) <= sizeof(uint32_t)) {
      if (request.inputs[0].shape.back() <= UINT32_MAX)
        return compile_sort<Stored<T>, uint32_t>(sort, request);
    }
    return compile_sort<Stored<T>, uint64_t>(sort, request);
  });
}

}  // namespace graphrun::cpu
