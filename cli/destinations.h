// The files that a command will write. What is wrong with one is reported before the run, not after it.
#pragma once

#include <filesystem>
#include <span>

#include "cli/options.h"

namespace graphrun::cli {

/// Refuses a path that cannot be written, and one that two flags name.
void check_destinations(const Options& options);

/// Refuses to write over one of `sources`, the graph and its weights.
void protect_sources(const Options& options, std::span<const std::filesystem::path> sources);

}  // namespace graphrun::cli
