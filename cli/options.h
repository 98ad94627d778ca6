// The command line, parsed. Values that need files or the graph to be checked are still text.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/check/expect.h"
#include "core/planner/options.h"
#include "core/planner/tuning.h"

namespace graphrun::cli {

class Launch;

struct Options {
  int (*command)(const Options&) = nullptr;
  std::string graph;
  std::string other;  ///< diff's second file, or the one that convert writes.
  bool external_data = false;
  bool json = false;
  Strings overridden;  ///< A sentence for each setting that the command line gives two values.

  // Logging
  bool quiet = false;
  bool verbose = false;
  Strings logged_passes;

  // The machine
  Launch* launch = nullptr;  ///< For a run on several ranks.
  int cpu_devices = 1;
  int sim_gpus = 0;
  uint64_t sim_shuffle = 0;
  int64_t sim_fail_at = 0;
  bool tf32 = false;
  bool no_cuda_graphs = false;

  // Planning
  PlanOptions plan;
  Strings pins;
  Strings dims;
  Strings fetches;
  Strings targets;
  Strings allowed_folders;
  bool allow_newer_opset = false;

  // Inputs and state
  Strings inputs;
  Strings load_inputs;
  std::string load_variables;
  uint64_t seed = 0;

  // Running
  std::optional<int64_t> warmup;
  std::optional<int64_t> steps;
  std::optional<double> duration_s;
  std::optional<double> timeout_s;
  bool flush_denormals = false;

  // Results
  Strings expect;
  Tolerance tolerance;
  std::string check_numerics;  ///< "all", "nan", or empty for no check.
  std::string save_inputs;
  std::string save_outputs;
  std::string save_variables;
  std::string trace;
  int64_t trace_limit = 1'000'000;
  bool profile = false;
  std::string report;

  // tune and diff
  std::string config;
  std::set<std::string> given;  ///< The long flags on the command line, which --config does not override.
  TuningSubject tuned_for;
  double budget_s = 30;
  std::string save_tuning;
  std::optional<double> threshold;  ///< 0.05 for 5%.

  // partition and explain
  bool dot = false;
  Strings nodes;

  // Costs
  std::string machine_file;
  std::optional<bool> measure_costs;
};

/// Refuses a bad command line. After --help or --version, `command` is null.
Options parse_command_line(int argc, const char* const* argv);

}  // namespace graphrun::cli
