// Applies the part of an epilogue that is done in registers, and moves partial vectors at the end of a row.
//
// Highway includes this file once for each instruction set.
#if defined(GRAPHRUN_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHRUN_CPU_EPILOGUE_INL_H
#undef GRAPHRUN_CPU_EPILOGUE_INL_H
#else
#define GRAPHRUN_CPU_EPILOGUE_INL_H
#endif

#include <hwy/highway.h>

#include "devices/cpu/simd/lanes-inl.h"
#include "devices/cpu/simd/product_loops.h"

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {

namespace sums {

using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
inline constexpr int64_t lanes = hn::MaxLanes(Tag());

// Only AVX-512 moves a partial vector in one instruction; elsewhere, inlining would multiply the code.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define GRAPHRUN_RAGGED HWY_INLINE
#else
#define GRAPHRUN_RAGGED inline HWY_NOINLINE
#endif
GRAPHRUN_RAGGED Floats load_first(const float* from, int64_t count) { return hn::LoadN(Tag(), from, count); }
GRAPHRUN_RAGGED void store_first(Floats values, float* to, int64_t count) {
  store_lanes(values, Tag(), to, count);
}
#undef GRAPHRUN_RAGGED

/// Loads and stores the first `count` lanes of a vector. Where the count is a constant, the test is free.
struct Part {
  int64_t count = lanes;

  HWY_INLINE Floats load(const float* from) const {
    return count >= lanes ? hn::LoadU(Tag(), from) : load_first(from, count);
  }
  HWY_INLINE void store(Floats values, float* to) const {
    count >= lanes ? hn::StoreU(values, Tag(), to) : store_first(values, to, count);
  }
};

/// Calls visit(first channel, part) for each vector of a row.
template <typename Visit>
HWY_INLINE void for_each_part(int64_t channels, const Visit& visit) {
  int64_t first = 0;
  for (; first + lanes <= channels; first += lanes) visit(first, Part{});
  if (first < channels) visit(first, Part{channels - first});
}

/// Clamps `x` to [low, high]. A NaN stays a NaN.
HWY_INLINE Floats clamped(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86
  // On x86, Min and Max give their second argument unless the comparison holds.
  return hn::Min(high, hn::Max(low, x));
#else
  x = hn::IfThenElse(x < low, low, x);
  return hn::IfThenElse(x > high, high, x);
#endif
}

/// Holds a target's epilogue, with the addresses of its operands resolved.
struct Finisher {
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;

  Finisher() = default;

  explicit Finisher(const Target& target) {
    const Epilogue* epilogue = target.epilogue;
    if (epilogue == nullptr) return;
    if (epilogue->bias >= 0) bias = target.operand(epilogue->bias, PostOp::Spread::channel);
    if (epilogue->addend >= 0) addend = target.operand(epilogue->addend, PostOp::Spread::whole);
    addend_stride = epilogue->channels;
    clamps = epilogue->clamps;
    low = epilogue->low;
    high = epilogue->high;
  }

  /// Applies the epilogue to the vectors at `channel` in the rows from `row` on.
  template <size_t Rows>
  HWY_INLINE void apply(Floats (&values)[Rows], int64_t row, int64_t channel, Part part) const {
    if (bias != nullptr) {
      const Floats shift = part.load(bias + channel);
#pragma GCC unroll 8
      for (Floats& value : values) value += shift;
    }
    if (addend != nullptr) {
#pragma GCC unroll 8
      for (Floats& value : values) value += part.load(addend + row++ * addend_stride + channel);
    }
    if (clamps) {
#pragma GCC unroll 8
      for (Floats& value : values) value = clamped(value, hn::Set(Tag(), low), hn::Set(Tag(), high));
    }
  }
};

}  // namespace sums

/// This is the loop that finish_loop() returns. It is defined in epilogue_loops.cpp.
void finish(const Target& target, std::span<const PostOp> ops, int64_t rows, int64_t columns);

/// Applies the post-ops that were not applied in registers.
HWY_INLINE void finish_rest(const Target& target, int64_t rows, int64_t columns) {
  if (target.epilogue != nullptr && !target.epilogue->rest().empty())
    finish(target, target.epilogue->rest(), rows, columns);
}

}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
