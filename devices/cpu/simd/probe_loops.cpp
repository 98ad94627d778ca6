#include "devices/cpu/simd/probe_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/probe_loops.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graphrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

constexpr int64_t lanes = hn::MaxLanes(Tag());

/// So many independent sums hide the latency of two multiply-add units, and still fit in 16 registers.
constexpr int64_t accumulators = 12;

float multiply_add(int64_t rounds, float factor) {
  const Tag tag;
  const Floats scale = hn::Set(tag, factor);
  const Floats shift = hn::Set(tag, 1 - factor);
  Floats sums[accumulators];
#pragma GCC unroll 12
  for (int64_t k = 0; k < accumulators; ++k) sums[k] = hn::Set(tag, static_cast<float>(k));
  for (; rounds > 0; --rounds) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = hn::MulAdd(sum, scale, shift);
  }
  Floats total = hn::Zero(tag);
#pragma GCC unroll 12
  for (const Floats& sum : sums) total = hn::Add(total, sum);
  return hn::GetLane(total);
}

void update(float* data, int64_t count) {
  const Tag tag;
  const Floats one = hn::Set(tag, 1.0F);
  for (int64_t k = 0; k < count; k += lanes) hn::Store(hn::Add(hn::Load(tag, data + k), one), tag, data + k);
}

ProbeLoops find_probe_loops() { return {multiply_add, 2 * accumulators * lanes, update}; }

}  // namespace
}  // namespace graphrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphrun::cpu {

HWY_EXPORT(find_probe_loops);

ProbeLoops probe_loops() { return HWY_DYNAMIC_DISPATCH(find_probe_loops)(); }

}  // namespace graphrun::cpu
#endif
