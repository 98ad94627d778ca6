// The targets that validate a graph, and plan it. Nothing is loaded or run.
//
// The planner's input is a graph whose "doc", which the reader ignores, holds a machine file, a tuning file
// and the other options. So those two readers are fuzzed together with what uses their numbers.
#include <fmt/format.h>

#include <algorithm>

#include "core/formats/json/json.h"
#include "core/formats/model_writers.h"
#include "core/formats/parse.h"
#include "core/ir/verifier.h"
#include "core/planner/machine_file.h"
#include "core/planner/memory_limit.h"
#include "core/planner/pipeline.h"
#include "core/planner/tuning.h"
#include "core/workload/workload.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cuda/gpus.h"
#include "devices/sim/sim_device.h"
#include "tests/fuzz/target.h"
#include "tests/support/random_graph.h"
#include "tests/support/temp_dir.h"

namespace graphrun::fuzz {
namespace {

Model model_of(const FileBytes& input, Strings* problems = nullptr) {
  static const OperatorCatalog catalog = operator_catalog();
  return parse_model(input, input_path(), {.catalog = &catalog}, problems);
}

/// As `check` does.
void validate(const FileBytes& input) {
  Strings problems;
  DecisionLog log;
  Workload workload(model_of(input, &problems), {}, log, &problems);
  workload.lower_first(&problems);
  if (!problems.empty()) refuse("{}", problems.back());
  verify(workload.lower_first().program, false);
}

PlanOptions options_of(const Json& doc) {
  const auto flag = [&](std::string_view key) { return field_or_empty(doc, key, as_bool); };
  const Settings settings = required_field(doc, "tuning", as_tuning).settings;
  return {.concurrency = settings.counts,
          .placement = {.policy = settings.placement, .leave_data_on_devices = flag("no_data_transfers")},
          .level = static_cast<int>(std::clamp<int64_t>(field_or_empty(doc, "level", as_integer), 0, 2)),
          .verify = true,
          .deterministic = flag("deterministic")};
}

DeviceSpec typical_device(DeviceName name, bool simulated) {
  if (name.kind == DeviceKind::cpu) return cpu::spec(name.index, "CPU");
  return simulated ? sim::spec(name.index) : cuda::nominal_spec(name.index, {});
}

/// As `explain` does, with the verifier after each pass.
void plan(const FileBytes& input) {
  const Json json = parse_json(input.text);
  const Json* doc = json.find("doc");
  if (doc == nullptr) refuse("it has no options");
  const PlanOptions options = options_of(*doc);
  const Machine machine =
      required_field(*doc, "machine", [](const Json& it) { return as_machine(it, typical_device, false); });
  WorkloadOptions wanted;
  if (const auto batch = optional_field(*doc, "batch", as_integer); batch >= 0) wanted.dims["batch"] = *batch;

  DecisionLog log;
  Workload workload(model_of(input), wanted, log);
  LoweredStage lowered = workload.lower_first();
  const Plan plan = make_plan(std::move(lowered.program), lowered.stage.last, machine, options, {}, log);
  memory_objection(plan, machine, options);
  const double step_us = predict(plan, machine, options, {}).step_us;
  GRAPHRUN_ASSERT(step_us >= 0 && step_us < std::numeric_limits<double>::infinity());
}

/// A node case as JSON. Its small inputs, but the first, become constants, since shapes depend on them.
std::string as_json(const std::filesystem::path& folder, const TempDir& scratch) {
  constexpr int64_t small = 16;
  Model model = read_model(folder / "model.onnx");
  const std::vector<NamedValue> values = read_values(folder);
  for (size_t k = 1; k < values.size(); ++k) {
    const auto& tensor = std::get<Tensor>(values[k].value);
    if (tensor.count() > small) continue;
    std::erase_if(model.inputs, [&](const ModelInput& input) { return input.name == values[k].name; });
    model.graph.constants.push_back({values[k].name, tensor});
  }
  model.output_types.clear();
  write_json_model(model, scratch / "case.json");
  return contents_of(scratch / "case.json");
}

const Strings& graphs() {
  static const Strings all = [] {
    constexpr uint64_t random_graphs = 40;
    Strings texts = sample_graphs();
    for (uint64_t seed = 0; seed < random_graphs; ++seed)
      texts.push_back(to_json(testing::random_graph(seed)));
    const TempDir scratch;
    for (const std::filesystem::path& folder : onnx_cases()) {
      try {
        if (folder.filename().native().find("_expanded") == std::string::npos)
          texts.push_back(as_json(folder, scratch));
      } catch (const Error&) {
        continue;  // It has strings, or another type that graphrun lacks.
      }
    }
    return texts;
  }();
  return all;
}

Strings validator_seeds() {
  Strings seeds = graphs();
  std::ranges::move(fixtures(".onnx"), std::back_inserter(seeds));
  return seeds;
}

Strings planner_seeds() {
  const Strings machines = {
      R"({"threads": 4, "devices": [{"name": "cpu:0"}]})",
      R"({"threads": 4, "devices": [{"name": "cpu:0"}, {"name": "cpu:1"}, {"name": "gpu:0", "simulated": true},
                                    {"name": "gpu:1", "simulated": true}]})",
      R"({"threads": 2, "hosts": 2, "devices": [{"name": "cpu:0"}, {"name": "gpu:0", "all_reduce": true},
                                                {"name": "gpu:1", "all_reduce": true}]})",
      fixtures("machine_v1.json").at(0)};
  const Strings tunings = {R"({"graphrun_tuning": 1})", R"({"graphrun_tuning": 1, "placement": "auto"})",
                           R"({"graphrun_tuning": 1, "placement": "follow", "streams": 2})",
                           R"({"graphrun_tuning": 1, "inter_op": 1})", fixtures("tuning_v1.json").at(0)};
  Strings seeds;
  for (std::string text : graphs()) {
    const size_t k = seeds.size();
    const std::string doc = fmt::format(
        R"("doc": {{"machine": {}, "tuning": {}, "level": {}, "deterministic": {}, "no_data_transfers": {}{}}},)",
        machines[k % machines.size()], tunings[k % tunings.size()], k % 7, k % 11 == 0, k % 13 == 0,
        text.find("\"batch\"") != std::string::npos ? R"(, "batch": 4)" : "");
    const size_t start = text.find('{') + 1;
    if (const size_t own = text.find("\"doc\""); own < text.find("\"nodes\""))
      text.replace(own, 5, "\"$schema\"");
    seeds.push_back(text.insert(start, doc));
  }
  return seeds;
}

}  // namespace

std::vector<Target> targets() {
  return {{"validator", validate, validator_seeds, false, 3000},
          {"planner", plan, planner_seeds, false, 2000}};
}

}  // namespace graphrun::fuzz
