// Times queued work by the GPU's own clock, and tells the result in the host's.
#pragma once

#include <deque>
#include <vector>

#include "devices/cuda/context.h"

namespace graphrun::cuda {

/// The GPU's lock is held, and its context is current, in every call.
class Stopwatch {
 public:
  explicit Stopwatch(Context& context) : context_(context) {}

  // Around work on a stream. They do nothing for a null interval. Several pairs may be open on a stream.
  void start(CUstream stream, Interval* interval);
  void stop(CUstream stream, Interval* interval);

  /// Fills in the intervals of the work that has ended.
  void collect();

  /// After a fault, when the intervals may be gone.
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
  std::map<CUstream, std::deque<Lap>> laps_;  ///< In the order in which they stop.
  size_t open_ = 0;
  std::vector<Owned<CUevent>> spare_;
  // One moment, by both clocks.
  Owned<CUstream> anchor_stream_;
  Owned<CUevent> anchor_;
  Clock::time_point anchor_time_;
};

}  // namespace graphrun::cuda
