// A workload, planned and loaded, with the threads and the devices that run it.
#pragma once

#include "core/engine/stages.h"
#include "core/engine/watchdog.h"
#include "core/trace/statistics.h"

namespace graphrun {

struct RunOptions {
  bool flush_denormals = false;
  std::optional<double> timeout_s;  ///< For each step.
  /// Called from another thread if a step that timed out cannot be stopped. It should end the process.
  std::function<void(const Error&)> on_stuck;
  LoadedPlan::Progress on_load;
  Inspector inspector;
};

/// The pool that a session starts.
PoolOptions pool_options(const Machine& machine, const PlanOptions& options, const RunOptions& run_options);

/// How many steps to run. Timing goes on until both of its minimums are met.
struct StepCounts {
  std::optional<int64_t> warmup = 0;  ///< None: until the times are steady.
  int64_t steps = 1;
  double duration_s = 0;
  double patience_s = 0;  ///< If not 0, `steps` is given up after this long.
};

struct Measurement {
  int64_t warmup = 0;
  Latencies latencies;
  int peak_overlap = 0;    ///< The most nodes that ran on the CPU at one moment.
  bool replanned = false;  ///< Times measured in the warm-up changed the tasks.
};

class Session {
 public:
  /// Told whether the steps are the warm-up's, and how far they have got, from 0 to 1.
  using Progress = std::function<void(bool warming_up, double fraction)>;

  /// The references must outlive it.
  Session(Workload& workload, const Machine& machine, const PlanOptions& options,
          const RunOptions& run_options, DecisionLog& log);

  /// The first stage's, which for a static graph is the only one.
  const Plan& plan() const { return stages_.first().plan; }
  bool is_static() const { return stages_.is_static(); }
  int workers() { return runtime_.pool().options().workers; }

  /// After an error the session is spent.
  void step();

  /// Warms up, resets the variables and the random state, and then times steps, which `recorder`, if any,
  /// sees.
  Measurement measure(const StepCounts& counts, Recorder* recorder, const Progress& progress);

  // As the last step left them. Every rank asks, and only rank 0 is sure to get the elements.
  NamedTensors values(const std::vector<NamedUse>& wanted);
  NamedTensors checkpoint();  ///< The variables, and the random nodes' counts of draws.
  Traffic traffic() const { return stages_.traffic(); }

  /// Unknown, before a step, for a value of a later stage.
  std::optional<DType> type_of(Use use) const;

  /// The outputs that no input, variable or random number bears on.
  Strings constant_outputs() const;

  /// From any thread: ends the step that is running, or else the next, with this error.
  void abort(const Error& error) { runtime_.abort(error); }

 private:
  double timed_step(Recorder* recorder = nullptr);
  void warm_up(const StepCounts& counts, Measurement& measurement, const Progress& progress);
  Error timeout_error(double seconds) const;

  Workload& workload_;
  Runtime runtime_;
  Stages stages_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace graphrun
