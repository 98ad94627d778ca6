// The list scheduler finds a good first placement, in time that grows about linearly with the graph.
#pragma once

#include "core/planner/options.h"
#include "core/planner/placement/problem.h"

namespace graphrun {

struct ListSchedule {
  Assignment assignment;
  double step_us = 0;                      ///< The step's time in the rough model.
  IdVector<UnitId, DeviceId> crowded_out;  ///< The device that would have been chosen, if it had had room.
};

/// Places the most critical pieces first. Each goes to the device on which its own end, plus the least time
/// that the rest of the graph could then need, is earliest.
class ListScheduler {
 public:
  /// `problem` and `machine` must outlive the scheduler.
  ListScheduler(const PlacementProblem& problem, const Machine& machine, const Concurrency& counts);

  /// Fills only this `share` of each device's own memory. Where that is too little, the memory goes to the
  /// pieces that gain the most for each byte.
  ListSchedule run(double share) const;

  /// Returns the time of a step under `assignment`, whatever memory that takes.
  double step_us(const Assignment& assignment) const;

 private:
  struct State;

  bool allows(const Piece& piece, DeviceId device) const;
  double transfer_us(const Piece::Input& input, DeviceId from, DeviceId to) const;
  double price_us(const Piece& piece, DeviceId device, double us_per_byte) const;
  std::vector<double> look_ahead(double us_per_byte) const;
  void rank();
  double start_us(const State& state, const Piece& piece, DeviceId device) const;
  DeviceId choose(State& state, int index) const;
  ListSchedule run(double share, double us_per_byte, Assignment given = {}) const;

  const PlacementProblem& problem_;
  const DeviceSpecs& devices_;
  std::vector<Link> links_;           ///< There is one for each ordered pair of devices.
  IdVector<DeviceId, double> lanes_;  ///< How many kernels' worth of work each device does at once.
  std::vector<int> order_;
};

}  // namespace graphrun
