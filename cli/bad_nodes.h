// What `run` and `bench` say about the first bad node, for --check-numerics.
#pragma once

#include "cli/options.h"
#include "core/engine/numerics.h"

namespace graphrun::cli {

/// --check-numerics around one run. Without the flag it does nothing. Each call reports what it finds, and
/// returns false if the run is to end there with a failure.
class NumericsGuard {
 public:
  NumericsGuard(const Options& options, Workload& workload, const Machine& machine)
      : options_(options), workload_(workload), machine_(machine) {}

  /// Checks the first `steps` steps, unless that has been done.
  bool check_steps(int64_t steps);

  /// Checks what the plan that was asked for has given, since only it has the rewrites.
  bool check_outputs(const NamedTensors& outputs) const;

 private:
  const Options& options_;
  Workload& workload_;
  const Machine& machine_;
  std::optional<NumericsCheck> done_;
};

/// `node "h" (MatMul) of replica 1`, or `the value "x"` for what is not a node.
std::string describe_item(const Origin& origin);

}  // namespace graphrun::cli
