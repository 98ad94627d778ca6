// The commands that run steps share these functions.
#pragma once

#include "cli/options.h"
#include "core/session/session.h"

namespace graphrun::cli {

RunOptions step_options(const GraphFlags& options);

/// Refuses to time a guessed size other than the batch: timing a sequence of 1 token would mean nothing.
void require_sizes(const Workload& workload, std::string_view command);

}  // namespace graphrun::cli
