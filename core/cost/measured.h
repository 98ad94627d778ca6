// Times measured while one plan of a graph ran, kept in the user's terms so that they hold for other plans
// of it: with other placements, other clusters, and more devices of the same model.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/cost/timing.h"
#include "core/device/spec.h"

namespace graphrun {

class MeasuredCosts {
 public:
  void add_kernel(const Graph& graph, const Node& node, const DeviceSpec& device, const Timing& time);

  /// Returns the measured time of this kernel on this model of device. Failing that, it scales the estimate
  /// by measured / estimated for the kernels that did the same user's node, or else returns nothing.
  std::optional<Timing> time_of(const Graph& graph, const Node& node, const DeviceSpec& device) const;

  /// Records that a loop or a branch was reached `entries` times, and its region `side` ran `runs` times.
  void add_runs(const Node& owner, size_t side, double entries, double runs);

  /// Returns how often region `side` runs, on average, each time that its owner is reached.
  std::optional<double> runs_of(const Node& owner, size_t side) const;

  /// Whether kernels were timed on a device of this model.
  bool covers(const DeviceSpec& device) const;

  /// Passes all the tables to `archive`, which saves or loads them.
  void visit_tables(auto& archive) { archive(models_, kernels_, corrections_, runs_); }

 private:
  struct Ratio {
    double above = 0;
    double below = 0;
  };

  std::unordered_set<uint64_t> models_;
  std::unordered_map<uint64_t, Timing> kernels_;
  std::unordered_map<uint64_t, Ratio> corrections_;  ///< Each is measured / estimated, by model and origin.
  std::unordered_map<uint64_t, Ratio> runs_;
};

}  // namespace graphrun
