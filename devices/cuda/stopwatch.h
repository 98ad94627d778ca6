// Times queued work by the GPU's own clock, and converts the result to the host's clock.
#pragma once

#include <deque>
#include <vector>

#include "devices/cuda/context.h"

namespace graphrun::cuda {

/// The GPU's lock is held, and its context is current, in every call.
class Stopwatch {
 public:
  explicit Stopwatch(Context& context) : context_(context) {}

  // These bracket work on a stream, and do nothing for a null interval. A stream may have several open.
  void start(CUstream stream, Interval* interval);
  void stop(CUstream stream, Interval* interval);

  /// Fills in the intervals of the work that has ended.
  void collect();

  /// Drops the pending intervals. Call it after a fault, when they may no longer exist.
  void forget() { laps_.clear(); }

 private:
  struct Lap {
    Interval* interval;
    Owned<CUevent> start;
    Owned<CUevent> stop;
  };

  Owned<CUevent> record(CUstream stream);
  void set_anchor();
  Clock::duration between(CUevent earlier, CUevent later) const;

  Context& context_;
  std::map<Interval*, Owned<CUevent>> started_;
  std::map<CUstream, std::deque<Lap>> laps_;  ///< Laps are in the order in which they stop.
  size_t open_ = 0;
  std::vector<Owned<CUevent>> spare_;
  // The anchor is one moment as read by both clocks.
  Owned<CUstream> anchor_stream_;
  Owned<CUevent> anchor_;
  Clock::time_point anchor_time_;
};

}  // namespace graphrun::cuda
