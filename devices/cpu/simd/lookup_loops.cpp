// These loops look up elements, whatever their values.
#include <algorithm>
#include <array>
#include <utility>

#include "core/ir/scalar_math.h"
#include "devices/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/lookup_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, typename Index, bool Masked = false>
void look_up_each(const std::byte* table, int64_t size, const std::byte* indices, std::byte* out,
                  int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    int64_t row = reinterpret_cast<const Index*>(indices)[i];
    if (Masked) row &= size - 1;
    if (!Masked && HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(size)))
      row = scalar::checked_index(row, size);
    reinterpret_cast<T*>(out)[i] = reinterpret_cast<const T*>(table)[row];
  }
}

using Tag = hn::ScalableTag<int32_t>;
using Words = hn::Vec<Tag>;
constexpr int64_t lanes = hn::MaxLanes(Tag());

using Pair = std::array<Words, 2>;

struct TableInMemory {
  const int32_t* entries;

  TableInMemory(const int32_t* table, int64_t /*size*/) : entries(table) {}

  HWY_INLINE Pair operator[](Pair index) const {
    return {hn::GatherIndex(Tag(), entries, index[0]), hn::GatherIndex(Tag(), entries, index[1])};
  }
};

/// The entries' low and high halves are kept apart, as a permutation of 16-bit lanes reaches twice as many
/// entries for twice as many indices. It reads two vectors at once; an index's higher bits choose the two.
template <int64_t Vectors>
class TableInRegisters {
 public:
  static constexpr int64_t capacity = Vectors * 2 * lanes;

  TableInRegisters(const int32_t* table, int64_t size) {
    const auto load = [&](int64_t k) HWY_ATTR {
      const int64_t first = std::min(k * lanes, size);
      return hn::BitCast(HalfTag(), hn::LoadN(Tag(), table + first, size - first));
    };
#pragma GCC unroll 8
    for (int64_t k = 0; k < Vectors; ++k) {
      low_[k] = hn::ConcatEven(HalfTag(), load(2 * k + 1), load(2 * k));
      high_[k] = hn::ConcatOdd(HalfTag(), load(2 * k + 1), load(2 * k));
    }
  }

  HWY_INLINE Pair operator[](Pair index) const {
    const HalfTag tag;
    const Halves both = hn::InterleaveEven(tag, hn::BitCast(tag, index[0]), hn::BitCast(tag, index[1]));
    const Halves low = find(low_, both);
    const Halves high = find(high_, both);
    return {hn::BitCast(Tag(), hn::InterleaveEven(tag, low, high)),
            hn::BitCast(Tag(), hn::InterleaveOdd(tag, low, high))};
  }

 private:
  using HalfTag = hn::Repartition<uint16_t, Tag>;
  using Halves = hn::Vec<HalfTag>;

  template <int64_t Count = Vectors>
  static HWY_INLINE Halves find(const Halves* entries, Halves index) {
    const HalfTag tag;
    if constexpr (Count == 2) {
      const auto in_pair = hn::IndicesFromVec(tag, hn::And(index, hn::Set(tag, 4 * lanes - 1)));
      return hn::TwoTablesLookupLanes(tag, entries[0], entries[1], in_pair);
    } else {
      constexpr int64_t half = Count / 2;
      return hn::IfThenElse(hn::TestBit(index, hn::Set(tag, half * 2 * lanes)),
                            find<half>(entries + half, index), find<half>(entries, index));
    }
  }

  Halves low_[Vectors];
  Halves high_[Vectors];
};

/// Looks up 32-bit entries by 32-bit indices, two vectors at a time.
template <typename Table, bool Masked>
void look_up_words(const std::byte* entries, int64_t size, const std::byte* indices, std::byte* out,
                   int64_t count) {
  const Tag tag;
  const hn::RebindToUnsigned<Tag> naturals;
  const Table table(reinterpret_cast<const int32_t*>(entries), size);
  const auto bound = hn::Set(naturals, static_cast<uint32_t>(size));
  // As unsigned numbers, min(i, i + bound) wraps a negative index, and leaves a bad one out of range.
  const auto load = [&](int64_t offset) HWY_ATTR {
    const auto given = hn::LoadU(naturals, reinterpret_cast<const uint32_t*>(indices) + offset);
    return Masked ? given & (bound - hn::Set(naturals, 1)) : hn::Min(given, given + bound);
  };
  for (; count >= 2 * lanes; count -= 2 * lanes, indices += sizeof(Pair), out += sizeof(Pair)) {
    const auto first = load(0);
    const auto second = load(lanes);
    // The loop below names the index that is out of range.
    if (!Masked && !hn::AllTrue(naturals, hn::Max(first, second) < bound)) break;
    const Pair found = table[{hn::BitCast(tag, first), hn::BitCast(tag, second)}];
    hn::StoreU(found[0], tag, reinterpret_cast<int32_t*>(out));
    hn::StoreU(found[1], tag, reinterpret_cast<int32_t*>(out) + lanes);
  }
  look_up_each<uint32_t, int32_t, Masked>(entries, size, indices, out, count);
}

#if HWY_TARGET == HWY_AVX2
/// Looks up 32-bit entries by plain loads. AVX2's gather is often microcoded, and is slower on Zen 3.
template <bool Masked>
void look_up_by_loads(const std::byte* entries, int64_t size, const std::byte* indices, std::byte* out,
                      int64_t count) {
  const Tag tag;
  const hn::RebindToUnsigned<Tag> naturals;
  const auto mask = static_cast<uint32_t>(Masked ? size - 1 : -1);
  for (; count >= lanes; count -= lanes, indices += sizeof(Words), out += sizeof(Words)) {
    const auto* rows = reinterpret_cast<const uint32_t*>(indices);
    // A negative index, or one out of range, is left to look_up_words().
    if (!Masked &&
        !hn::AllTrue(naturals, hn::LoadU(naturals, rows) < hn::Set(naturals, static_cast<uint32_t>(size))))
      break;
    const auto entry = [&](int k) HWY_ATTR {
      return hn::Set(tag, reinterpret_cast<const int32_t*>(entries)[rows[k] & mask]);
    };
    const auto pair = [&](int k) HWY_ATTR {
      return hn::BitCast(hn::Repartition<int64_t, Tag>(), hn::OddEven(entry(k + 1), entry(k)));
    };
    const auto found = hn::OddEvenBlocks(hn::OddEven(pair(6), pair(4)), hn::OddEven(pair(2), pair(0)));
    hn::StoreU(hn::BitCast(tag, found), tag, reinterpret_cast<int32_t*>(out));
  }
  look_up_words<TableInMemory, Masked>(entries, size, indices, out, count);
}
#endif

/// Looks up 32-bit entries by 64-bit indices. Indices that lie close together, as those of a resized or
/// padded line do, take two loads and a permutation.
void look_up_by_wide_indices(const std::byte* entries, int64_t size, const std::byte* indices, std::byte* out,
                             int64_t count) {
  const Tag tag;
  const hn::Repartition<uint64_t, Tag> wide;
  const auto* table = reinterpret_cast<const int32_t*>(entries);
  bool was_scattered = false;
  for (; count >= lanes; count -= lanes, indices += 2 * sizeof(Words), out += sizeof(Words)) {
    const auto* rows = reinterpret_cast<const uint64_t*>(indices);
    const uint64_t base = std::min({rows[0], rows[lanes - 1], static_cast<uint64_t>(size - (2 * lanes))});
    const auto low = hn::LoadU(wide, rows) - hn::Set(wide, base);
    const auto high = hn::LoadU(wide, rows + (lanes / 2)) - hn::Set(wide, base);
    if (!hn::AllTrue(wide, (low | high) < hn::Set(wide, 2 * lanes))) {
      // Indices that are scattered twice in a row will most likely stay so.
      if (std::exchange(was_scattered, true)) break;
      look_up_each<uint32_t, int64_t>(entries, size, indices, out, lanes);
      continue;
    }
    was_scattered = false;
    const auto near =
        hn::IndicesFromVec(tag, hn::ConcatEven(tag, hn::BitCast(tag, high), hn::BitCast(tag, low)));
    const Words found = hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, table + base),
                                                 hn::LoadU(tag, table + base + lanes), near);
    hn::StoreU(found, tag, reinterpret_cast<int32_t*>(out));
  }
  look_up_each<uint32_t, int64_t>(entries, size, indices, out, count);
}

/// A row is moved in pieces, of which the last may overlap the one before it.
template <typename Index, int64_t Piece>
void look_up_rows(const std::byte* table, int64_t size, const std::byte* indices, std::byte* out,
                  int64_t count, int64_t row_bytes) {
  const hn::CappedTag<uint8_t, Piece> tag;
  const int64_t last = row_bytes - Piece;
  auto* to = reinterpret_cast<uint8_t*>(out);
  for (int64_t i = 0; i < count; ++i, to += row_bytes) {
    int64_t row = reinterpret_cast<const Index*>(indices)[i];
    if (HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(size)))
      row = scalar::checked_index(row, size);
    const auto* from = reinterpret_cast<const uint8_t*>(table) + (row * row_bytes);
    for (int64_t at = 0; at < last; at += Piece) hn::StoreU(hn::LoadU(tag, from + at), tag, to + at);
    hn::StoreU(hn::LoadU(tag, from + last), tag, to + last);
  }
}

template <int64_t Piece = sizeof(Words)>
RowLookupLoop row_loop_for(DType index, int64_t row_bytes) {
  if constexpr (Piece > 1) {
    if (row_bytes < Piece) return row_loop_for<Piece / 2>(index, row_bytes);
  }
  return index == DType::int32 ? look_up_rows<int32_t, Piece> : look_up_rows<int64_t, Piece>;
}

RowLookupLoop find_row_lookup_loop(DType index, int64_t row_bytes) { return row_loop_for(index, row_bytes); }

template <bool Masked>
LookupLoop word_lookup_loop([[maybe_unused]] int64_t size) {
#if HWY_TARGET == HWY_AVX2
  return look_up_by_loads<Masked>;
#else
  // Only AVX-512 has enough registers for a table, and a permutation across two of them.
  if constexpr (lanes == 16) {
    if (size <= TableInRegisters<2>::capacity) return look_up_words<TableInRegisters<2>, Masked>;
    if (size <= TableInRegisters<8>::capacity) return look_up_words<TableInRegisters<8>, Masked>;
  }
  return look_up_words<TableInMemory, Masked>;
#endif
}

LookupLoop find_masked_lookup_loop(int64_t size) { return word_lookup_loop<true>(size); }

LookupLoop find_lookup_loop(DType entry, DType index, int64_t size) {
  if (size_of(entry) == 4 && index == DType::int32 && size <= INT32_MAX) return word_lookup_loop<false>(size);
  if (size_of(entry) == 4 && index == DType::int64 && size >= 2 * lanes) return look_up_by_wide_indices;
  return with_bits(entry, [&]<typename T>() -> LookupLoop {
    return index == DType::int32 ? look_up_each<T, int32_t> : look_up_each<T, int64_t>;
  });
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_lookup_loop);
HWY_EXPORT(find_masked_lookup_loop);
HWY_EXPORT(find_row_lookup_loop);

RowLookupLoop row_lookup_loop(DType index, int64_t row_bytes) {
  return HWY_DYNAMIC_DISPATCH(find_row_lookup_loop)(index, row_bytes);
}

LookupLoop lookup_loop(DType entry, DType index, int64_t table_size) {
  return HWY_DYNAMIC_DISPATCH(find_lookup_loop)(entry, index, table_size);
}

LookupLoop masked_lookup_loop(int64_t table_size) {
  return HWY_DYNAMIC_DISPATCH(find_masked_lookup_loop)(table_size);
}

}  // namespace graphrun::cpu
#endif
