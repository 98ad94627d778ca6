// What the commands that run steps have in common.
#pragma once

#include "cli/options.h"
#include "core/engine/session.h"

namespace graphrun::cli {

RunOptions step_options(const Options& options);

/// For a command that times. A sequence of 1 token would pass without complaint, and mean nothing.
void require_sizes(const Workload& workload, std::string_view command);

}  // namespace graphrun::cli
