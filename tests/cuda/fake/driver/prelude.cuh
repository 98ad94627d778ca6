// CUDA's built-in names, for a kernel that is compiled for the host. It is read once for every kernel, so it
// includes no standard header.

#pragma GCC visibility push(default)
#include "kernel_abi.h"

// Constant as far as any one thread can tell. Reads of a constant are not instrumented.
extern "C" const FakePlace fake_place;
#pragma GCC visibility pop

#define threadIdx (fake_place.thread)
#define blockIdx (fake_place.block)
#define blockDim (fake_place.block_size)
#define gridDim (fake_place.grid_size)
constexpr int warpSize = 32;
using size_t = decltype(sizeof 0);

#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __shared__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define FAKE_UNWATCHED __attribute__((no_sanitize("thread")))

// Bits

#define memcpy __builtin_memcpy
#define FAKE_CAST(name, To, From) \
  __forceinline__ To name(From x) { return __builtin_bit_cast(To, x); }
FAKE_CAST(__float_as_uint, unsigned, float)
FAKE_CAST(__float_as_int, int, float)
FAKE_CAST(__uint_as_float, float, unsigned)
FAKE_CAST(__int_as_float, float, int)
FAKE_CAST(__double_as_longlong, long long, double)
FAKE_CAST(__longlong_as_double, double, long long)

__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

template <typename T>
__forceinline__ T __ldg(const T* address) { return *address; }

// Threads

#define __syncthreads() fake_barrier(__LINE__)
inline void __syncwarp(unsigned mask = ~0u) { fake_sync_warp(mask); }
inline void __threadfence() { fake_fence(); }
inline void __threadfence_system() { fake_fence(); }
inline void __nanosleep(unsigned) { fake_globaltimer(); }

// `source` counts within the thread's group of `width` lanes. Outside it, a thread gets its own value.
template <typename T>
FAKE_UNWATCHED T fake_shuffle_from(unsigned mask, T value, unsigned lane, unsigned source, unsigned width) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = fake_shuffle(mask, bits, source < width ? lane - lane % width + source : lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}
#define FAKE_SHUFFLE(name, source)                                                                      \
  template <typename T>                                                                                 \
  auto name(unsigned mask, T value, unsigned n, unsigned width = 32) {                                  \
    const unsigned lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;   \
    return fake_shuffle_from(mask, +value, lane, source, width);                                        \
  }
FAKE_SHUFFLE(__shfl_sync, n % width)
FAKE_SHUFFLE(__shfl_xor_sync, lane % width ^ n)
FAKE_SHUFFLE(__shfl_down_sync, lane % width + n)
FAKE_SHUFFLE(__shfl_up_sync, lane % width - n)

// Only one thread runs at a time, so these need no more than to be told apart from plain accesses.
#define FAKE_ATOMIC(name, result, ...)                   \
  template <typename T>                                  \
  FAKE_UNWATCHED T name(T* address, __VA_ARGS__) {       \
    fake_atomic(address, sizeof(T));                     \
    const T old = *address;                              \
    *address = result;                                   \
    return old;                                          \
  }
FAKE_ATOMIC(atomicAdd, old + x, decltype(T()) x)
FAKE_ATOMIC(atomicMax, old < x ? x : old, decltype(T()) x)
FAKE_ATOMIC(atomicMin, x < old ? x : old, decltype(T()) x)
FAKE_ATOMIC(atomicExch, x, decltype(T()) x)
FAKE_ATOMIC(atomicCAS, old == expected ? x : old, decltype(T()) expected, decltype(T()) x)

// Mathematics. As in CUDA, the name without an f takes floats too.

#define FAKE_MATH(name, ...)                                \
  extern "C" double name(__VA_ARGS__(double)) noexcept;     \
  extern "C" float name##f(__VA_ARGS__(float)) noexcept;    \
  float name(__VA_ARGS__(float)) noexcept asm(#name "f");
#define FAKE_1(T) T
#define FAKE_2(T) T, T
#define FAKE_3(T) T, T, T
#pragma GCC visibility push(default)
FAKE_MATH(acos, FAKE_1) FAKE_MATH(acosh, FAKE_1) FAKE_MATH(asin, FAKE_1) FAKE_MATH(asinh, FAKE_1)
FAKE_MATH(atan, FAKE_1) FAKE_MATH(atanh, FAKE_1) FAKE_MATH(cbrt, FAKE_1) FAKE_MATH(ceil, FAKE_1)
FAKE_MATH(cos, FAKE_1) FAKE_MATH(cosh, FAKE_1) FAKE_MATH(erf, FAKE_1) FAKE_MATH(erfc, FAKE_1)
FAKE_MATH(exp, FAKE_1) FAKE_MATH(exp2, FAKE_1) FAKE_MATH(expm1, FAKE_1) FAKE_MATH(fabs, FAKE_1)
FAKE_MATH(floor, FAKE_1) FAKE_MATH(lgamma, FAKE_1) FAKE_MATH(log, FAKE_1) FAKE_MATH(log10, FAKE_1)
FAKE_MATH(log1p, FAKE_1) FAKE_MATH(log2, FAKE_1) FAKE_MATH(nearbyint, FAKE_1) FAKE_MATH(rint, FAKE_1)
FAKE_MATH(round, FAKE_1) FAKE_MATH(sin, FAKE_1) FAKE_MATH(sinh, FAKE_1) FAKE_MATH(sqrt, FAKE_1)
FAKE_MATH(tan, FAKE_1) FAKE_MATH(tanh, FAKE_1) FAKE_MATH(tgamma, FAKE_1) FAKE_MATH(trunc, FAKE_1)
FAKE_MATH(atan2, FAKE_2) FAKE_MATH(copysign, FAKE_2) FAKE_MATH(fmax, FAKE_2) FAKE_MATH(fmin, FAKE_2)
FAKE_MATH(fmod, FAKE_2) FAKE_MATH(hypot, FAKE_2) FAKE_MATH(nextafter, FAKE_2) FAKE_MATH(pow, FAKE_2)
FAKE_MATH(remainder, FAKE_2) FAKE_MATH(fma, FAKE_3)
#pragma GCC visibility pop

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
template <typename T> __forceinline__ bool isnan(T x) { return __builtin_isnan(x); }
template <typename T> __forceinline__ bool isinf(T x) { return __builtin_isinf(x); }
template <typename T> __forceinline__ bool isfinite(T x) { return __builtin_isfinite(x); }
template <typename T> __forceinline__ bool signbit(T x) { return __builtin_signbit(x); }
template <typename A, typename B> __forceinline__ auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <typename A, typename B> __forceinline__ auto max(A a, B b) { return a < b || a != a ? +b : +a; }

// The way in. FAKE_ENTRY is put after the source, once for each of its kernels.

template <typename... Parameters>
struct FakeCall {
  static_assert(((sizeof(Parameters) == 8) && ...), "the fake passes only arguments of 64 bits");
  static constexpr unsigned count = sizeof...(Parameters);

  // A constructor, because braces evaluate their arguments in order.
  FAKE_UNWATCHED FakeCall(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }

  template <auto kernel>
  FAKE_UNWATCHED static void call(const unsigned long long* next) {
    FakeCall{kernel, __builtin_bit_cast(Parameters, *next++)...};
  }
};
template <typename... Parameters>
FakeCall<Parameters...> fake_call_of(void (*)(Parameters...));

#define FAKE_ENTRY(kernel, most_threads, ...)                                                 \
  extern "C" __attribute__((visibility("default"))) const FakeEntry fake_entry_##kernel = {   \
      decltype(fake_call_of(kernel))::call<kernel>, decltype(fake_call_of(kernel))::count, most_threads};

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __bss_start[], _end[];
extern "C" __attribute__((visibility("default"))) const FakeLayout fake_layout = {__ehdr_start, __bss_start, _end};
