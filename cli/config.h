// --config takes settings from a tuning file. Flags on the command line override them.
#pragma once

#include "cli/options.h"

namespace graphrun::cli {

/// Reads the file, if there is one, and takes from it each setting that no flag gives.
void apply_config(GraphFlags& options);

/// Warns if the --config file was made for another graph or machine.
void check_config(const GraphFlags& options, const Workload& workload, const Machine& machine,
                  DecisionLog& log);

}  // namespace graphrun::cli
