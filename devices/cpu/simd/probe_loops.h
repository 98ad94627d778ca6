// These loops do nothing useful as fast as the processor allows, to find out how fast that is.
#pragma once

#include <cstdint>

namespace graphrun::cpu {

struct ProbeLoops {
  /// Runs independent float32 multiply-adds in registers, `flops_per_round` each round. The result only keeps
  /// them from being optimised away.
  float (*multiply_add)(int64_t rounds, float factor);
  int64_t flops_per_round;

  /// Reads and writes each element once. `data` is aligned, and `count` a multiple of 64.
  void (*update)(float* data, int64_t count);
};

/// Returns the loops for the instruction set that the kernels use.
ProbeLoops probe_loops();

}  // namespace graphrun::cpu
