// The executor and its thread pool, acted out on a clock of their own. It follows their rules: a thread
// that ends a job runs the cheap ones that became ready, keeps the most critical of the rest and offers the
// others; only idle workers join a kernel; streams run in order; and the host finds their ends by polling.
#pragma once

#include <cstdint>
#include <vector>

#include "core/cost/timing.h"

namespace graphrun {

struct SimulatedKernel {
  Timing time;
  int threads = 1;      ///< The most that it takes.
  bool sleeps = false;  ///< It holds its thread or stream, but no core.
};

struct SimulatedJob {
  enum class Kind : uint8_t {
    compute,  ///< Runs its kernels on a worker.
    enqueue,  ///< Puts them on a stream, and for the host is done.
    passage,  ///< Holds no thread: a Send, a fence, or bytes on their way.
  };

  Kind kind = Kind::passage;
  int host = 0;
  std::vector<int> after;     ///< Earlier jobs.
  std::vector<int> finished;  ///< Earlier jobs on streams, whose kernels must have run too.
  std::vector<SimulatedKernel> kernels;

  // To compute.
  int team = 0;
  bool offered = false;
  double priority = 0;

  // To enqueue.
  int stream = 0;
  int gpu = -1;          ///< Whose streams share one processor. Without one, they use the host's cores.
  double launch_us = 0;  ///< Of the host's time.

  // For a passage.
  int from_port = -1;  ///< A port passes one thing at a time.
  int to_port = -1;
  double busy_us = 0;  ///< For this long.
  double latency_us = 0;
  bool polled = false;
};

/// Each host has one.
struct SimulatedPool {
  int workers = 1;
  int cores = 1;
  int inter_op = 1;
  int intra_op = 1;
  int teams = 1;
  double handoff_us = 0;
  double wake_us = 0;
  double spin_us = 0;           ///< An idle worker sleeps after this long,
  double poll_spin_us = 0;      ///< and one that polls starts to pause,
  double longest_pause_us = 0;  ///< for up to this.
};

/// When the last job and the last stream end.
double simulate(const std::vector<SimulatedJob>& jobs, const SimulatedPool& pool);

/// The longest way through the jobs, with each kernel on its best count of at most `threads`, and with no
/// wait for a thread, a stream or a port.
double critical_path_us(const std::vector<SimulatedJob>& jobs, int threads);

}  // namespace graphrun
