// What all the plans of one run share: the devices, their streams, the threads, the variables, and the
// first error.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "core/device/device.h"
#include "core/exec/inspection.h"
#include "core/exec/ranks.h"
#include "core/exec/thread_pool.h"

namespace graphrun {

class Runtime {
 public:
  /// With `ranks`, the devices of the others are null, and `graph_file` goes before an error that ends them
  /// all.
  Runtime(Devices devices, PoolOptions pool, Inspector inspector = {}, Ranks* ranks = nullptr,
          std::string graph_file = {});

  Ranks* ranks() const { return ranks_; }
  bool is_local(DeviceId id) const { return devices_[id] != nullptr; }
  Device& device(DeviceId id) { return *devices_[id]; }
  ThreadPool& pool() { return pool_; }
  const Inspector& inspector() const { return inspector_; }

  /// Streams are made on first use, while loading.
  Stream& stream(DeviceId device, int index);
  static constexpr int copies_in = -1;
  static constexpr int copies_out = -2;
  static constexpr int collectives = -3;

  /// Made on first use, while loading.
  Communicator& communicator(const std::vector<DeviceId>& members);

  /// The origins of what the devices' streams are running. Any thread may ask, except while loading.
  std::vector<std::pair<DeviceId, OriginId>> running_on_streams() const;

  /// A copy of a constant on an asynchronous device, which all the plans that hold it share. They must hold
  /// the tensor too.
  Memory constant(DeviceId id, const Tensor& tensor);

  /// The bytes of a variable that outlives a step. The first call makes them, from its initial value.
  std::byte* variable(const Variable& variable);

  /// The value of the variable with this origin; no tensor if no plan has used it.
  Tensor value_of(OriginId variable);

  /// How often each random node that has been loaded on this rank has drawn.
  std::map<OriginId, uint64_t> draw_counts();

  /// Sets every variable to its initial value again.
  void reset_variables();

  /// A tensor of the bytes at `address` on the device `from`. It is a copy unless they are in the host's
  /// memory.
  Tensor download(DeviceId from, const Memory& address, const Type& type);

  // Any thread may call these.

  /// Stops the run, for good. Only the first error is kept. Under several ranks it does not return.
  void abort(const Error& error);
  const Cancellation& cancellation() const { return cancellation_; }
  void throw_if_aborted() const;

 private:
  struct Stored {
    Memory memory;
    Tensor initial;
  };

  Devices devices_;
  Inspector inspector_;
  Ranks* ranks_;
  std::string graph_file_;
  Cancellation cancellation_;
  mutable std::mutex error_mutex_;
  std::optional<Error> error_;
  std::map<std::tuple<OriginId, bool, DeviceId>, Stored> variables_;  ///< By origin, `internal` and device.
  std::map<std::pair<const void*, DeviceId>, std::weak_ptr<std::byte>> constants_;
  std::map<std::pair<DeviceId, int>, std::unique_ptr<Stream>> streams_;
  std::map<std::vector<DeviceId>, std::shared_ptr<Communicator>> communicators_;
  ThreadPool pool_;
};

}  // namespace graphrun
