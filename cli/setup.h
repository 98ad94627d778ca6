// From the command line to the engine's terms: the machine, the workload, and a plan that is only looked at.
#pragma once

#include <memory>

#include "cli/options.h"
#include "core/engine/traffic.h"
#include "core/engine/workload.h"
#include "devices/cpu/topology.h"
#include "devices/cuda/gpus.h"

namespace graphrun::cli {

/// The real GPUs; none if simulated ones take their place.
cuda::Gpus find_gpus(const Options& options);

Machine make_machine(const Options& options, const cpu::Topology& topology, const cuda::Gpus& gpus);

/// The machine for a run. Refuses a device that the command line names and the machine lacks. It
/// runs the graph first if the costs are to be measured.
Machine machine_for(const Options& options, Workload& workload, DecisionLog& log);

/// `expected`, if not null, gets the values of --expect. With `problems`, the graph's faults are listed
/// there.
std::unique_ptr<Workload> load_workload(const Options& options, DecisionLog& log,
                                        std::vector<NamedValue>* expected = nullptr,
                                        std::vector<std::string>* problems = nullptr);

/// Logs the warnings from number `first` on, and returns how many there are in all.
size_t log_warnings(const DecisionLog& log, size_t first = 0);

/// Logs the decisions of the passes that --log names.
void log_decisions(const Options& options, const DecisionLog& log, const Program& program);

/// What `partition` and `explain` show. It assumes that the named devices exist, and that the plan fits.
struct Preview {
  DecisionLog log;
  std::unique_ptr<Workload> workload;
  Machine machine;
  Plan plan;
  Traffic traffic;  ///< With each region counted once.
};

/// Fills in the rest of a preview whose workload is loaded.
void plan_preview(const Options& options, Preview& preview);

Preview make_preview(const Options& options);

}  // namespace graphrun::cli
