// Where __CUDA_ARCH__ is undefined, the text is being compiled for the host, by the tests.
#include "devices/cuda/codegen/library.h"

#include <ranges>

#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

/// Each definition may use those before it.
constexpr Definition definitions[] = {
    {"i8", "using i8 = signed char;"},
    {"i16", "using i16 = short;"},
    {"i32", "using i32 = int;"},
    {"i64", "using i64 = long long;"},
    {"u8", "using u8 = unsigned char;"},
    {"u16", "using u16 = unsigned short;"},
    {"u32", "using u32 = unsigned;"},
    {"u64", "using u64 = unsigned long long;"},
    {"f16", "using f16 = unsigned short;  // Only the bits."},
    {"bf16", "using bf16 = unsigned short;  // Only the bits."},

    {"least", R"(
template <typename T>
__device__ __forceinline__ T least(T a, T b) { return a < b ? a : b; })"},

    // ---- Memory.

    {"Pack", R"(
// Neighbours that one instruction moves.
template <typename T, int width>
struct alignas(sizeof(T) * width) Pack {
  T at[width];
};)"},

    {"load", R"(
template <int width, typename T>
__device__ __forceinline__ Pack<T, width> load(const T* from) {
  return *reinterpret_cast<const Pack<T, width>*>(from);
})"},

    {"store", R"(
template <int width, typename T>
__device__ __forceinline__ void store(T* to, Pack<T, width> pack) {
  *reinterpret_cast<Pack<T, width>*>(to) = pack;
})"},

    // ---- The start of a kernel, which may overlap the kernel before it from compute capability 9.0 on.

    {"await_inputs", R"(
// Waits until the kernel before this one has ended, and then lets the next one start.
__device__ __forceinline__ void await_inputs() {
#ifndef __CUDA_ARCH__
  fake_await_inputs();
#elif __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
})"},

    {"prefetch", R"(
// The grid's `threads` together ask the L2 cache for these bytes.
template <int bytes, int threads>
__device__ __forceinline__ void prefetch(const void* from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (int at = (blockIdx.x * blockDim.x + threadIdx.x) * 32; at < bytes; at += threads * 32) {
    asm volatile("prefetch.global.L2 [%0];" :: "l"(static_cast<const char*>(from) + at));
  }
#endif
})"},

    // ---- Conversions, as in core/tensor/half.h and convert.h.

    {"bits_as", R"(
template <typename To, typename From>
__device__ __forceinline__ To bits_as(From x) {
  To same;
  memcpy(&same, &x, sizeof same);
  return same;
})"},

    {"from_f16", R"(
__device__ __forceinline__ float from_f16(f16 bits) {
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
#else
  const u32 magnitude = bits & 0x7fffu;
  u32 word = (magnitude << 13) + (magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u);
  if (magnitude < 0x400u) word = __float_as_uint(magnitude * 0x1p-24f);
  return __uint_as_float(word | (bits & 0x8000u) << 16);
#endif
})"},

    {"to_f16", R"(
__device__ __forceinline__ f16 to_f16(float x) {
#ifdef __CUDA_ARCH__
  f16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 magnitude = __float_as_uint(x) & 0x7fffffffu;
  u32 bits = (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
  if (magnitude < 0x38800000u) bits = __float_as_uint(__uint_as_float(magnitude) + 0.5f) - 0x3f000000u;
  if (magnitude >= 0x47800000u) bits = x != x ? 0x7e00u : 0x7c00u;
  return f16(bits | (__float_as_uint(x) >> 16 & 0x8000u));
#endif
})"},

    {"from_bf16", R"(
__device__ __forceinline__ float from_bf16(bf16 bits) { return __uint_as_float(u32(bits) << 16); })"},

    {"to_bf16", R"(
__device__ __forceinline__ bf16 to_bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  bf16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 word = __float_as_uint(x);
  return bf16((x != x ? word | 0x400000u : word + 0x7fffu + (word >> 16 & 1)) >> 16);
#endif
})"},

    {"saturated", R"(
template <typename To, typename From>
__device__ __forceinline__ To saturated(From x) {
  constexpr To highest = To(~0ull >> (65 - 8 * sizeof(To)));
  constexpr To lowest = -highest - 1;
  return x >= -From(lowest) ? highest : x >= From(lowest) ? To(x) : x != x ? To(0) : lowest;
})"},

    {"truncated_u64", R"(
template <typename From>
__device__ __forceinline__ u64 truncated_u64(From x) {
  return x >= From(0x1p63) && x < From(0x1p64) ? u64(x) : u64(saturated<i64>(x));
})"},

    // ---- Functions, as in core/ir/scalar_math.h. W is the unsigned type in which T wraps.

    {"negative", R"(
template <typename T>
__device__ __forceinline__ bool negative(T x) { return T(-1) < T(1) && i64(x) < 0; })"},

    {"quotient", R"(
template <typename W, typename T>
__device__ __forceinline__ T quotient(T a, T b) {
  return b == 0 ? a : negative(b) && b == T(-1) ? T(W(0) - W(a)) : T(a / b);
})"},

    {"leftover", R"(
template <typename T>
__device__ __forceinline__ T leftover(T a, T b) {
  return b == 0 || (negative(b) && b == T(-1)) ? T(0) : T(a % b);
})"},

    {"modulus", R"(
template <typename T>
__device__ __forceinline__ T modulus(T a, T b) {
  const T rest = leftover(a, b);
  return rest != 0 && negative(rest) != negative(b) ? T(rest + b) : rest;
})"},

    {"power", R"(
template <typename W, typename T>
__device__ __forceinline__ T power(T base, T exponent) {
  if (negative(exponent) && base != 1 && base != T(-1)) return 0;
  W result = 1;
  for (W bits = W(exponent), square = W(base); bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
})"},

    {"sigmoid", R"(
__device__ __forceinline__ double sigmoid(double x) { return 1 / (1 + exp(-x)); })"},

    {"sigmoidf", R"(
// The exponent is never positive, so that results as small as the denormals do not overflow on the way.
__device__ __forceinline__ float sigmoidf(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0 ? small : 1.0f) / (1 + small);
})"},

    {"gelu", R"(
__device__ __forceinline__ double gelu(double x) { return x * (0.5 * erfc(-x / 1.4142135623730951)); })"},

    {"geluf", R"(
// In its tail, erfc(t) falls by 2t of itself for each unit of t, so the rounding of t has to be made good.
__device__ __forceinline__ float geluf(float x) {
  constexpr double scale = -0.7071067811865476;
  const float t = x * float(scale);
  const float lost = fmaf(x, float(scale - float(scale)), fmaf(x, float(scale), -t));
  const float tail = erfcf(t);
  return x * (0.5f * (t > 0 && t < 11 ? fmaf(tail, -2 * t * lost, tail) : tail));
})"},

    {"quick_exp2", R"(
// Its relative error is under 2^-21, and it gives 0 for a denormal. It serves only 16-bit results.
__device__ __forceinline__ float quick_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return x < -126 ? 0 : exp2f(x);
#endif
})"},

    {"quick_exp", R"(
__device__ __forceinline__ float quick_exp(float x) { return quick_exp2(x * 1.44269504f); })"},

    {"gelu_for_f16", R"(
// The polynomial is log2 of the normal distribution's tail, to within 5e-6 of the tail up to t = 6. Beyond
// that it keeps falling, and the tail no longer shows in a float16.
__device__ __forceinline__ float gelu_for_f16(float x) {
  const float t = fabsf(x);
  float power = fmaf(-1.8349607e-06f, t, 6.16017154e-05f);
  power = fmaf(fmaf(fmaf(power, t, -0.000930555465f), t, 0.00850802639f), t, -0.0539603788f);
  power = fmaf(fmaf(fmaf(power, t, -0.458464047f), t, -1.15125121f), t, -0.999995275f);
  const float tail = quick_exp2(power);
  return x * (x < 0 ? tail : 1 - tail);
})"},

    {"philox", R"(
// Philox4x32-10, as in core/tensor/random.cpp.
__device__ __forceinline__ Pack<u32, 4> philox(u64 block, u64 draw, u64 key) {
  Pack<u32, 4> words = {{u32(block), u32(block >> 32), u32(draw), u32(draw >> 32)}};
  u32 key0 = u32(key), key1 = u32(key >> 32);
#pragma unroll
  for (int turn = 0; turn < 10; ++turn, key0 += 0x9e3779b9u, key1 += 0xbb67ae85u) {
    const u64 a = u64(0xd2511f53u) * words.at[0];
    const u64 b = u64(0xcd9e8d57u) * words.at[2];
    words = {{u32(b >> 32) ^ words.at[1] ^ key0, u32(b), u32(a >> 32) ^ words.at[3] ^ key1, u32(a)}};
  }
  return words;
})"},

    {"taps_before", R"(
// How many of a window's taps lie less than `distance` from its first.
template <typename I>
__device__ __forceinline__ I taps_before(I distance, I size, I dilation) {
  return distance <= 0 ? 0 : least<I>(size, (distance - 1) / dilation + 1);
})"},

    // ---- Teams: `members` threads whose numbers are `spacing` apart. All of a block must make these calls.

    {"shuffled", R"(
template <typename T>
__device__ __forceinline__ T shuffled(T value, int bit) {
  constexpr int count = (sizeof(T) + 3) / 4;
  union {
    u32 words[count];
    T whole;
  } both = {};
  both.whole = value;
#pragma unroll
  for (int k = 0; k < count; ++k) both.words[k] = __shfl_xor_sync(0xffffffffu, both.words[k], bit);
  return both.whole;
})"},

    {"published", R"(
// Every thread's value, by the thread's number, until the next call.
template <int threads, typename T>
__device__ __forceinline__ const T* published(T value) {
  __shared__ T slots[threads];
  __syncthreads();
  slots[threadIdx.x] = value;
  __syncthreads();
  return slots;
})"},

    {"team_total", R"(
// The combination of the members' values, in an order that never changes.
template <int threads, int members, int spacing, auto combine, typename T>
__device__ __forceinline__ T team_total(T value) {
  constexpr int span = members * spacing;
#pragma unroll
  for (int bit = spacing; bit < (span < 32 ? span : 32); bit *= 2) {
    value = combine(value, shuffled(value, bit));
  }
  if constexpr (span > 32) {
    const T* warps = published<threads>(value) + threadIdx.x / span * span + threadIdx.x % spacing;
    value = warps[0];
    for (int k = 32; k < span; k += 32) value = combine(value, warps[k]);
  }
  return value;
})"},

    {"team_scan", R"(
// Returns the members' total, and combines the values of the members before this one into `before`.
template <int threads, int members, int spacing, auto combine, typename T>
__device__ __forceinline__ T team_scan(T value, T& before) {
#pragma unroll
  for (int bit = spacing; bit < members * spacing; bit *= 2) {
    const T other = bit < 32 ? shuffled(value, bit) : published<threads>(value)[threadIdx.x ^ bit];
    if (threadIdx.x & bit) before = combine(before, other);
    value = combine(value, other);
  }
  return value;
})"},

    // ---- The host's side is in generate.h.

    {"Status", R"(
struct Report {
  u64 check;
  i64 a, b;
  u64 stop;
};

struct Status {
  u32 claimed;
  volatile Report* report;
};)"},

    {"complain", R"(
__device__ __forceinline__ void complain(Status* status, u64 check, i64 a, i64 b) {
  if (atomicCAS(&status->claimed, 0u, 1u) != 0) return;
  volatile Report* report = status->report;
  report->a = a;
  report->b = b;
  __threadfence_system();
  report->check = check;
})"},

    {"checked_index", R"(
// The element that `index` names, counting from the end if it is negative; or 0, if there is none.
__device__ __forceinline__ i64 checked_index(i64 index, i64 bound, Status* status, u64 check) {
  const u64 wrapped = u64(index) + u64(index < 0 ? bound : 0);
  if (wrapped < u64(bound)) return i64(wrapped);
  complain(status, check, index, bound);
  return 0;
})"},

    {"nanoseconds", R"(
__device__ __forceinline__ u64 nanoseconds() {
#ifdef __CUDA_ARCH__
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  return fake_globaltimer();
#endif
})"},
};

}  // namespace

std::string with_library(std::string_view text) {
  Words named;
  collect_words(text, named);
  std::string library;
  for (const std::span<const Definition> part :
       {tile_definitions(), std::span<const Definition>(definitions)}) {
    for (const Definition& definition : std::views::reverse(part)) {
      if (!named.contains(definition.name)) continue;
      collect_words(definition.text, named);
      library.insert(0, "\n").insert(0, definition.text);
    }
  }
  return indented(library.append("\n").append(text));
}

}  // namespace graphrun::cuda
