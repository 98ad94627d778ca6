// What every planning command says about its plan.
#pragma once

#include "cli/json.h"
#include "core/engine/traffic.h"
#include "core/engine/workload.h"
#include "core/trace/estimate.h"

namespace graphrun::cli {

/// Those that the plan uses, and those that later stages of the run sent values to.
std::vector<DeviceId> devices_in(const Plan& plan, const Traffic& traffic);

/// The keys that they all share.
Json plan_json(const Workload& workload, const Plan& plan, const Traffic& traffic, const DecisionLog& log);

/// "model.onnx: 122 nodes in 58 kernels at -O2"
std::string headline(const Workload& workload, const Plan& plan, int level);

/// "1.50 MiB planned for values, 97.4 MiB of weights"
std::string memory_line(const Plan& plan);

/// The largest `most`, and how many more there are.
void print_transfers(const Plan& plan, const Traffic& traffic, size_t most);

/// "loop/step/guess", and for a replica "loop/step/guess (replica 1)".
std::string display_name(std::string_view name, int replica);

/// {value, low, high}; a bound that is not known is null.
Json estimate_json(const Estimate& estimate);

/// Adds the key "replica", if there is one.
Json with_replica(Json entry, int replica);

}  // namespace graphrun::cli
