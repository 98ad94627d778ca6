// This process as one rank of an MPI job.
#pragma once

#include <map>
#include <optional>

#include "core/exec/ranks.h"
#include "devices/mpi/monitor.h"

namespace graphrun::mpi {

class Job final : public Ranks {
 public:
  /// Starts MPI. `report` is called on another thread, for the error that ends the job.
  Job(Library& library, Reporter report);

  /// Waits for the other ranks, and ends MPI.
  void finish();

  /// How long a wait polls before it starts to sleep.
  void set_spin_time(Clock::duration time) { spin_time_ = time; }

  int rank() const override { return port_.world.rank; }
  int size() const override { return port_.world.size; }
  std::unique_ptr<Exchange> make_exchange(const PlannedExchange& planned) override;
  std::vector<std::string> all_gather(std::string_view own) override;
  void broadcast(std::span<std::byte> bytes) override;
  void barrier() override;
  void send(int to, std::span<const std::byte> bytes) override;
  void receive(int from, std::span<std::byte> bytes) override;
  void limit_waits(Clock::duration limit) override { wait_limit_ = limit; }
  [[noreturn]] void abandon(const Error& error) override;

 private:
  std::unique_ptr<Exchange> make(const RankSend& how, const std::string& what);
  std::unique_ptr<Exchange> make(const RankReceive& how, const std::string& what);
  std::unique_ptr<Exchange> make(const RankCollective& collective, const std::string& what);
  template <typename Call>
  void call(const Call& body);
  template <typename Start>
  void complete(const Start& start);
  void gather(const void* own, int count, void* all, const std::vector<int>& counts);
  void check_tag(int tag) const;

  Port port_;
  std::optional<Monitor> monitor_;
  std::map<std::pair<std::vector<int>, int>, Group> groups_;  ///< By members and lane.
  Clock::duration spin_time_{};
  Clock::duration wait_limit_ = Clock::duration::max();
};

}  // namespace graphrun::mpi
