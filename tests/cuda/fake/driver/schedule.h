// Work that is queued and not yet run, and the seeded choice of what runs next.
#pragma once

#include <cuda.h>

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/cuda/fake/driver/clock.h"
#include "tests/cuda/fake/driver/history.h"
#include "tests/cuda/fake/driver/memory.h"

namespace fake {

/// Runs a task once, and adds what it touched. CUDA_ERROR_NOT_READY asks to be called again later; any other
/// error loses the context.
using Job = std::function<CUresult(Footprint&)>;

/// A kernel, a library's call or a copy. A graph keeps it, and queues it many times.
struct Task {
  std::string name;
  int device = 0;
  bool is_copy = false;
  std::vector<std::shared_ptr<Resource>> resources;
  std::function<Job()> make_job;  ///< Called each time that it is queued.
};

/// A point in a lane, which the device reaches when all before it has run.
struct Moment {
  Clock clock;
  std::optional<std::chrono::steady_clock::time_point> reached;
};

class Schedule {
 public:
  explicit Schedule(const Memory& memory);

  size_t open_lane();
  void close_lane(size_t lane);

  /// What the lane's next task will come after: its own past, its waits, and all that the host has seen end.
  const Clock& clock_of(size_t lane);
  void wait(size_t lane, const Clock& clock) { lanes_[lane].clock.merge(clock); }
  void submit(size_t lane, std::shared_ptr<const Task> task);
  std::shared_ptr<const Moment> mark(size_t lane);

  /// The last tasks of these lanes run as one, when all of them can.
  void tie(const std::vector<size_t>& lanes);

  /// Runs a seeded few tasks, perhaps none. False if it tried and none could finish.
  bool advance();

  /// The host has learnt that this much has run. Its threads count as one, since their locks are not seen.
  void observe(const Clock& clock);
  bool is_observed(const Clock& clock) const { return observed_.covers(clock); }

  /// Drops the queued work of a device, or of all.
  void abandon(std::optional<int> device);

  /// Stops everything. Calls return the error from now on.
  void lose_context(CUresult error);
  void recover() { sticky_error_ = CUDA_SUCCESS; }
  CUresult sticky_error() const { return sticky_error_; }

 private:
  struct Queued {
    std::shared_ptr<const Task> task;
    Job job;
    Clock after;
    uint32_t tick = 0;
    std::vector<std::pair<size_t, uint32_t>>
        tied;  ///< The lane and tick of each that runs with it, itself too.
    bool started = false;
  };

  struct Lane {
    bool open = true;
    Clock clock;
    std::deque<Queued> queue;
    std::deque<std::shared_ptr<Moment>> moments;
  };

  bool is_ready(const Lane& lane) const;
  bool step();
  bool run_first_of(size_t lane);
  void reach_moments();

  std::deque<Lane> lanes_;
  size_t queued_ = 0;
  size_t favourite_ = 0;
  Clock finished_;
  Clock observed_;
  History history_;
  std::mt19937_64 random_;
  CUresult sticky_error_ = CUDA_SUCCESS;
};

}  // namespace fake
