// The monitor is a thread that mostly sleeps. It keeps large transfers moving while every worker computes,
// and it ends the run when a rank fails.
//
// A rank that fails tells rank 0, which waits a moment for others, reports them all as one error, and has MPI
// end every process. A rank that cannot reach rank 0 reports its own error.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <thread>

#include "core/base/cancellation.h"
#include "core/base/error.h"
#include "devices/mpi/port.h"

namespace graphrun::mpi {

/// Reports an error to the user, and returns the exit status.
using Reporter = std::function<int(const Error&)>;

/// Merges the failures of some of `size` ranks into one error. It names the ranks, unless all failed alike.
Error summarize(const std::map<int, Error>& failures, int size);

class Monitor {
 public:
  Monitor(Port& port, Reporter report);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // Any thread may call this function and the next, without holding the port's lock.

  [[noreturn]] void abandon(const Error& error);

  /// Never returns once a rank has failed.
  void hold_if_failed() const;

 private:
  void watch();
  bool look();
  void take_failures();
  void note(int rank, const Error& error);
  std::map<int, Error> failures();
  [[noreturn]] void speak_for_all();
  [[noreturn]] void tell_first();
  [[noreturn]] void end_all(int status);

  Port& port_;
  Reporter report_;
  std::mutex mutex_;
  std::map<int, Error> failures_;  ///< The first failure of each rank.
  std::atomic<bool> failed_ = false;
  Cancellation roused_;  ///< Wakes the thread, to stop or to handle a failure.
  std::thread thread_;
};

}  // namespace graphrun::mpi
