// These loops combine the pixels under a window or in a bin.
#include "devices/cpu/simd/pool_loops.h"

#include <algorithm>

#include "core/ir/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/pool_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// As in scalar_math.h, NaN wins. On x86, Max gives its second argument if either is NaN.
template <Combiner C, typename Vector>
HWY_INLINE Vector combine(Vector total, Vector x) {
  if constexpr (C == Combiner::sum) return total + x;
  if constexpr (std::is_floating_point_v<hn::TFromV<Vector>>)
    return hn::IfThenElse(hn::IsNaN(total), total, hn::Max(total, x));
  return hn::Max(total, x);
}

/// Moves whole vectors, or else the first `count` lanes of one.
template <bool Whole>
struct Lanes {
  int64_t count = 0;

  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* from) const {
    return Whole ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
  }

  template <typename Tag>
  HWY_INLINE void store(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to) const {
    Whole ? hn::StoreU(values, tag, to) : store_lanes(values, tag, to, count);
  }
};

/// Covers a row with calls of visit.operator()<vectors>(first element, lanes). Each tap waits for the one
/// before, so it takes several vectors to keep the processor busy. The last call overlaps the one before it.
template <int64_t Step, int64_t Vectors = 4, typename Visit>
HWY_INLINE void cover_row(int64_t width, const Visit& visit) {
  if (width < Vectors * Step) {
    if constexpr (Vectors > 1) return cover_row<Step, Vectors / 2>(width, visit);
    return visit.template operator()<1>(0, Lanes<false>{width});
  }
  for (int64_t first = 0; first < width; first += Vectors * Step)
    visit.template operator()<Vectors>(std::min(first, width - (Vectors * Step)), Lanes<true>{});
}

/// `Out` is the type of the pool's results if the pass `Finishes`, and otherwise that of its totals.
template <Combiner C, typename In, typename Total, typename Out, bool Finishes, int Stride = 1>
struct Pooling {
  using Tag = hn::ScalableTag<Total>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag());

  template <bool Whole>
  static HWY_INLINE Vector load(const In* x, Lanes<Whole> part) {
    if constexpr (Stride == 2) {
      const int64_t count = 2 * part.count;
      const Vector high = Lanes<Whole>{std::max<int64_t>(count - lanes, 0)}.load(Tag(), x + lanes);
      return hn::ConcatEven(Tag(), high, Lanes<Whole>{count}.load(Tag(), x));
    } else if constexpr (std::is_same_v<In, Total>) {
      return part.load(Tag(), x);
    } else {
      return hn::PromoteTo(Tag(), part.load(hn::Rebind<In, Tag>(), x));
    }
  }

  template <bool Whole>
  static HWY_INLINE void store(Vector total, const PoolPass& pass, int64_t column, Out* out,
                               Lanes<Whole> part) {
    if constexpr (C == Combiner::sum && Finishes) {
      Vector share = hn::Set(Tag(), pass.share);
      if (pass.shares != nullptr) share *= part.load(Tag(), pass.shares + column);
      total = std::is_same_v<Out, Total> ? total / share : total * share;
    }
    const hn::Rebind<Out, Tag> narrow;
    if constexpr (std::is_same_v<Out, Total>) {
      part.store(total, narrow, out + column);
    } else {
      part.store(hn::DemoteTo(narrow, total), narrow, out + column);
    }
  }

  static void run(const PoolPass& given) {
    const PoolPass pass = given;
    for (int64_t outer = 0; outer < pass.outer.count; ++outer) {
      const In* x = reinterpret_cast<const In*>(pass.x) + (outer * pass.outer.from);
      Out* out = reinterpret_cast<Out*>(pass.out) + (outer * pass.outer.to);
      for (int64_t inner = 0; inner < pass.inner.count; ++inner, x += pass.inner.from, out += pass.inner.to) {
        cover_row<lanes>(pass.width, [&]<int64_t Vectors>(int64_t first, auto part) HWY_ATTR {
          Vector totals[Vectors];
          for (Vector& total : totals) total = hn::Set(Tag(), scalar::identity<Total>(C));
          for (const int64_t tap : pass.taps) {
            for (int64_t v = 0; v < Vectors; ++v)
              totals[v] = combine<C>(totals[v], load(x + tap + ((first + (v * lanes)) * Stride), part));
          }
          for (int64_t v = 0; v < Vectors; ++v) store(totals[v], pass, first + (v * lanes), out, part);
        });
      }
    }
  }
};

template <Combiner C, typename T, typename Total = T>
PoolLoops loops_of() {
  const PoolLoops::Loop whole = Pooling<C, T, Total, T, true>::run;
  return {whole, C == Combiner::max ? whole : Pooling<C, T, Total, Total, C == Combiner::max>::run,
          Pooling<C, Total, Total, T, true>::run, Pooling<C, Total, Total, T, true, 2>::run};
}

PoolLoops find_pool_loops(Combiner combiner, DType dtype) {
  if (combiner == Combiner::sum) {
    return dtype == DType::float32 ? loops_of<Combiner::sum, float, double>()
                                   : loops_of<Combiner::sum, double>();
  }
  return with_type(dtype, []<typename T>() { return loops_of<Combiner::max, Stored<T>>(); });
}

template <Combiner C, typename T>
void pool_bin(const T* x, int64_t width, int64_t channels, std::span<const RegionTap<T>> down,
              std::span<const RegionTap<T>> across, T start, T* out) {
  const hn::ScalableTag<T> tag;
  using Vector = hn::Vec<decltype(tag)>;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  cover_row<lanes>(channels, [&]<int64_t Vectors>(int64_t first, auto part) HWY_ATTR {
    Vector totals[Vectors];
    for (Vector& total : totals) total = hn::Set(tag, start);
    for (const RegionTap<T>& row : down) {
      for (const RegionTap<T>& column : across) {
        const T* pixel = x + (((row.pixel * width) + column.pixel) * channels) + first;
        const Vector weight = hn::Set(tag, row.weight * column.weight);
        for (int64_t v = 0; v < Vectors; ++v) {
          const Vector value = part.load(tag, pixel + (v * lanes));
          totals[v] = C == Combiner::sum ? hn::MulAdd(weight, value, totals[v])
                                         : combine<C>(totals[v], weight * value);
        }
      }
    }
    for (int64_t v = 0; v < Vectors; ++v) part.store(totals[v], tag, out + first + (v * lanes));
  });
}

BinLoops find_bin_loops(Combiner combiner) {
  if (combiner == Combiner::sum) return {pool_bin<Combiner::sum, float>, pool_bin<Combiner::sum, double>};
  return {pool_bin<Combiner::max, float>, pool_bin<Combiner::max, double>};
}

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_pool_loops);
HWY_EXPORT(find_bin_loops);

PoolLoops pool_loops(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_pool_loops)(combiner, dtype);
}

BinLoops bin_loops(Combiner combiner) { return HWY_DYNAMIC_DISPATCH(find_bin_loops)(combiner); }

}  // namespace graphrun::cpu
#endif
