// The processor's treatment of denormal floats, which is set for each thread.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace graphrun {

/// While it lives, and if `flush`, this thread reads and writes denormal floats as zero.
class DenormalScope {
 public:
  explicit DenormalScope(bool flush) : saved_(flush ? control() : 0), flush_(flush) {
    if (flush_) set_control(saved_ | flush_bits);
  }
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;
  ~DenormalScope() {
    if (flush_) set_control(saved_);
  }

 private:
#if defined(__x86_64__)
  static constexpr unsigned flush_bits = 0x8040;  // MXCSR: FTZ and DAZ
  static unsigned control() { return _mm_getcsr(); }
  static void set_control(unsigned bits) { _mm_setcsr(bits); }
#else
  static constexpr unsigned flush_bits = 1U << 24U;  // AArch64 FPCR: FZ
  static unsigned control() { return __builtin_aarch64_get_fpcr(); }
  static void set_control(unsigned bits) { __builtin_aarch64_set_fpcr(bits); }
#endif

  unsigned saved_;
  bool flush_;
};

}  // namespace graphrun
