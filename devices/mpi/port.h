// A port shares the MPI library among the threads of a rank: the pool's workers, and the monitor.
#pragma once

#include <mutex>

#include "devices/mpi/library.h"

namespace graphrun::mpi {

/// MPI counts with an int, so more bytes than this go in several pieces.
inline constexpr int64_t piece_bytes = int64_t{1} << 30U;

// The control group uses these tags.
inline constexpr int data_tag = 0;
inline constexpr int failure_tag = 1;

struct Port {
  Library& library;
  World world;
  std::mutex mutex;  ///< It is held for every call of the library.
  /// `bulky` counts the exchanges that move only while MPI is called, and `polled` says that it has been
  /// lately. The mutex guards both.
  int bulky = 0;
  bool polled = false;
};

}  // namespace graphrun::mpi
