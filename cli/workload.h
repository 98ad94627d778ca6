// Loads the graph, its inputs and its pins, as the command line names them.
#pragma once

#include <memory>

#include "cli/options.h"
#include "core/workload/workload.h"

namespace graphrun::cli {

/// Holds the values of --expect, each with the file that it is from.
using ExpectedValues = std::vector<GivenInput>;

/// `expected`, if not null, gets the values of --expect. With `problems`, the graph's faults are listed
/// there.
std::unique_ptr<Workload> load_workload(const Options& options, DecisionLog& log,
                                        ExpectedValues* expected = nullptr,
                                        std::vector<std::string>* problems = nullptr);

}  // namespace graphrun::cli
