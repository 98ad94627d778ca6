// `diff` for two results of `bench --json`.
#pragma once

#include "cli/json.h"
#include "cli/options.h"

namespace graphrun::cli {

/// That of the results which `run` and `bench` print. One that does not say is in the first.
inline constexpr int result_format_version = 1;

/// Returns the exit status.
int diff_timings(const Options& options, const Json& before, const Json& after);

}  // namespace graphrun::cli
