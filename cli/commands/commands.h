// Declares the commands. Each returns the exit status, or throws Error.
#pragma once

#include "cli/options.h"

namespace graphrun::cli {

namespace status {
inline constexpr int success = 0;
inline constexpr int run_failed = 1;
inline constexpr int bad_input = 2;
inline constexpr int check_failed = 3;
inline constexpr int interrupted = 130;
}  // namespace status

int run_command(const Options& options);
int bench_command(const Options& options);
int partition_command(const Options& options);
int explain_command(const Options& options);
int check_command(const Options& options);
int convert_command(const Options& options);
int schema_command(const Options& options);
int tune_command(const Options& options);
int diff_command(const Options& options);
int devices_command(const Options& options);
int ops_command(const Options& options);

/// Reports an error, on stdout too if that must hold a JSON document, and returns its exit status.
int report(const Error& error, bool json);

}  // namespace graphrun::cli
