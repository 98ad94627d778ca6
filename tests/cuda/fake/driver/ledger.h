// What a test asks of the fakes through the environment, and what they tell it at exit.
// Any thread may call these, holding any lock.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace fake {

/// Each is read from FAKE_CUDA_ and its name in capitals. A count of calls or work starts at 1; 0 is never.
struct Settings {
  uint64_t seed;
  uint64_t devices;
  uint64_t memory;  ///< Of each device, in bytes.
  uint64_t driver_version;
  uint64_t no_peers;
  uint64_t fail_call;        ///< The call that fails, among those that can.
  uint64_t lose_context_at;  ///< The piece of work that faults instead of running.
  uint64_t drop_wait;        ///< The cuStreamWaitEvent that does nothing.
};

const Settings& settings();

/// Written at exit, as JSON, to the file that FAKE_CUDA_REPORT names.
struct Ledger {
  std::vector<std::string> violations;  ///< If there are any, the process exits with status 70.
  std::map<std::string, int64_t> leaks;
  std::map<std::string, int64_t> calls;
  uint64_t failable_calls = 0;
  std::string failed_call;
  std::vector<bool> waits;  ///< Whether each cuStreamWaitEvent added an order that was not there already.
  uint64_t executed = 0;
  size_t widest = 0;               ///< The most kernels of one device that nothing ordered.
  bool copies_overlapped = false;  ///< Whether nothing ordered some copy and some kernel.
  std::map<std::string, int64_t> bytes = {{"to_device", 0}, {"to_host", 0}, {"peer", 0}};
};

void with_ledger(const std::function<void(Ledger&)>& use);

/// Counts a call that no test can make fail.
void count_call(const char* function);

}  // namespace fake
