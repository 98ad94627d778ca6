// The most that this machine's cores and memory can do, measured.
#pragma once

#include "devices/cpu/topology.h"

namespace graphrun::cpu {

struct Peak {
  double gflops_per_s = 0;  ///< Of float32 multiply-adds, at the instruction set that the kernels use.
  double gb_per_s = 0;      ///< Read plus written, in an array too large for most caches.
};

struct Peaks {
  Peak one;  ///< Of one thread.
  Peak all;  ///< Of `threads` together.
  int threads = 1;
};

/// The best of several short trials, on at most the usable cores. It takes about 0.2 s and 128 MiB, so it is
/// for reports, not for every start.
Peaks measure_peaks(const Topology& topology, int threads);

}  // namespace graphrun::cpu
