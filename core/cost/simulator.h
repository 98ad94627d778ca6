// A discrete-event simulation of the executor and its thread pool. It follows their rules: a thread that ends
// a job runs the cheap ones that became ready, keeps the most critical of the rest and offers the others;
// only idle workers join a kernel; streams run in order; and the host finds their ends by polling.
#pragma once

#include <cstdint>
#include <vector>

#include "core/cost/timing.h"

namespace graphrun {

struct SimulatedKernel {
  Timing time;
  int threads = 1;      ///< The kernel takes at most this many threads.
  bool sleeps = false;  ///< The kernel holds its thread or stream, but no core.
};

struct SimulatedJob {
  enum class Kind : uint8_t {
    compute,  ///< The job runs its kernels on a worker.
    enqueue,  ///< The job puts its kernels on a stream, and is then done as far as the host is concerned.
    passage,  ///< The job holds no thread: it is a Send, a fence, or a transfer in flight.
  };

  Kind kind = Kind::passage;
  int host = 0;
  std::vector<int> after;     ///< The job waits for these earlier jobs.
  std::vector<int> finished;  ///< The job also waits until the kernels of these enqueued jobs have run.
  std::vector<SimulatedKernel> kernels;

  // These fields are for Kind::compute.
  int team = 0;
  bool offered = false;
  double priority = 0;

  // These fields are for Kind::enqueue.
  int stream = 0;
  int gpu = -1;          ///< A GPU's streams share one processor. With -1, they use the host's cores.
  double launch_us = 0;  ///< The launch takes this much of the host's time.

  // These fields are for Kind::passage.
  int from_port = -1;  ///< A port carries one transfer at a time.
  int to_port = -1;
  double busy_us = 0;  ///< The job occupies its ports for this long.
  double latency_us = 0;
  bool polled = false;
};

/// Each host has one such pool.
struct SimulatedPool {
  int workers = 1;
  int cores = 1;
  int inter_op = 1;
  int intra_op = 1;
  int teams = 1;
  double handoff_us = 0;
  double wake_us = 0;
  double spin_us = 0;           ///< An idle worker sleeps after spinning this long.
  double poll_spin_us = 0;      ///< A polling worker starts to pause after this long.
  double longest_pause_us = 0;  ///< A polling worker pauses for at most this long.
};

/// Returns the time at which the last job and the last stream end.
double simulate(const std::vector<SimulatedJob>& jobs, const SimulatedPool& pool);

/// Returns the length of the longest path through the jobs, with each kernel on its best count of at most
/// `threads`, and with no wait for a thread, a stream or a port.
double critical_path_us(const std::vector<SimulatedJob>& jobs, int threads);

}  // namespace graphrun
