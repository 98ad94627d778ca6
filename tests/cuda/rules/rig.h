// A context, two streams and some small kernels, on whichever driver the dynamic linker finds.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "devices/cuda/driver.h"

#define REQUIRE_OK(call) REQUIRE((call) == CUDA_SUCCESS)

namespace graphrun::cuda {

/// What NVRTC makes of the source, for sm_ARCHITECTURE.
std::string compile(const std::string& source, int architecture);

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 1;
};

/// It releases all that it made, and then fails the test if the fake has a violation that was not taken.
class Rig : public Driver {
 public:
  /// The length of `x`, `y` and `host`, in words of 32 bits.
  static constexpr size_t words = 256;
  static constexpr size_t bytes = words * sizeof(uint32_t);

  explicit Rig(int ordinal = 0);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  bool is_fake() const { return take_violations_ != nullptr; }

  /// Those of the fake so far, which are then forgiven. A real driver has none.
  std::string violations();

  /// Passes on the result of a misuse, which the fake must also have reported.
  CUresult misuse(CUresult result);

  CUevent make_event(unsigned flags = CU_EVENT_DEFAULT);

  /// One of the kernels in rig.cpp.
  CUresult launch(CUstream stream, const std::string& kernel, Shape shape, std::vector<uint64_t> arguments);

  /// Sets each word of `to`, or adds each word of `from` to it.
  void fill(CUstream stream, CUdeviceptr to, uint32_t value);
  void add(CUstream stream, CUdeviceptr to, CUdeviceptr from);

  /// Later work of `waiter` comes after what `leader` has now.
  void order(CUstream leader, CUstream waiter);

  /// Keeps the stream busy until let_go(), or for ten seconds.
  void hold(CUstream stream);
  void let_go();

  /// Copies to `host` after the stream's work, waits, and returns the first word.
  uint32_t fetch(CUstream stream, CUdeviceptr from);

  /// The first result that is not CUDA_ERROR_NOT_READY.
  CUresult poll(CUevent event);

  /// What `body` queues on `a`, as a graph.
  CUgraphExec capture(const std::function<void()>& body);

  CUdevice device = 0;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream a = nullptr;
  CUstream b = nullptr;
  CUdeviceptr x = 0;
  CUdeviceptr y = 0;
  uint32_t* host = nullptr;  ///< Pinned.
  std::map<std::string, CUfunction> kernels;

 private:
  void (*take_violations_)(std::string*) = nullptr;
  uint32_t* gate_ = nullptr;
  std::vector<CUevent> events_;
  std::vector<CUgraphExec> graphs_;
};

}  // namespace graphrun::cuda
