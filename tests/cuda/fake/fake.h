// What the fake driver offers to the fakes of the libraries, which link to it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace fake {

/// Device memory that a piece of work touches.
struct Access {
  const void* address;
  size_t bytes;
  bool writes;
};

struct Work {
  std::string name;
  CUstream stream;
  std::vector<Access> accesses;
  std::function<void()> run;  ///< Called later, perhaps many times if it is captured.
};

/// Counts a call that can fail. True if the test asked for this one to fail.
bool must_fail(const char* function);

/// Reports a use that the real API refuses or leaves undefined. The caller then returns an error.
void violation(const std::string& what);

/// Counts the handles of a kind that are alive, for the report of leaks.
void count_handle(const char* kind, int change);

/// The device whose context is current on this thread, or -1.
int current_device();

int device_of(CUstream stream);
bool is_capturing(CUstream stream);

/// Where the host can touch an address of a device, inside Work::run and within its accesses.
void* host_view(const void* address);

/// Defers work, or captures it. The accesses must lie in live memory of the stream's device.
CUresult enqueue(Work work);

/// Defers a collective. Each member's accesses are those of its own stream, but none of the members runs
/// until all their streams have got that far; then each one's `run` is called, in order.
CUresult enqueue_together(std::vector<Work> members);

}  // namespace fake
