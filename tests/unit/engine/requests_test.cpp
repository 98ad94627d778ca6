// Several requests in one session: at once, one after another, and after one has failed.
#include <fmt/format.h>

#include <barrier>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <set>

#include "tests/support/close.h"
#include "tests/support/hooked_device.h"
#include "tests/support/trial.h"

namespace graphrun::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Given = std::vector<Tensor>;

/// Returns a seeded pattern of small whole numbers.
Tensor pattern(Shape shape, int seed) {
  Tensor tensor(DType::float32, std::move(shape));
  int64_t state = seed;
  for (float& value : tensor.mutable_values<float>()) {
    state = (state * 1103 + 12347) % 65521;
    value = static_cast<float>(state % 5 - 2);
  }
  return tensor;
}

Tensor number(int64_t value) { return Tensor::of<int64_t>({}, {value}); }

/// Calls `body` with 0, 1 and so on, each on a thread of its own, and throws the first error.
void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads;
  for (int k = 0; k < count; ++k) threads.push_back(std::async(std::launch::async, body, k));
  for (std::future<void>& thread : threads) thread.get();
}

/// Threads run `requests` through one session at once. Each result must be that of a session of its own.
void require_own_results(const std::string& json, const Setup& setup, const std::vector<Given>& requests,
                         const std::vector<std::string>& names) {
  constexpr int threads = 3;
  Trial trial(json, setup);
  std::vector<Tensors> got(requests.size());
  std::barrier together(threads);
  on_threads(threads, [&](int thread) {
    together.arrive_and_wait();
    for (size_t k = thread; k < requests.size(); k += threads) got[k] = trial.step(requests[k]);
  });
  for (size_t k = 0; k < requests.size(); ++k) {
    Setup own = setup;
    for (size_t input = 0; input < names.size(); ++input) own.give({{names[input], requests[k][input]}});
    for (const auto& [name, tensor] : Trial(json, own).step()) {
      CAPTURE(k, name);
      require_close(got[k].at(name), tensor, 0, 0);
    }
  }
}

/// The index is checked on `device`, in a loop whose values are temporary variables.
std::string lookups(std::string_view device) {
  return fmt::format(R"({{
    "inputs": [{{"name": "table", "dtype": "float32", "shape": [8]}}, {{"name": "at", "dtype": "int64", "shape": []}}],
    "nodes": [
      {{"name": "loop", "op": "While", "inputs": [0, 0.0], "attrs": {{
        "cond": {{"inputs": ["i", "sum"], "outputs": ["more"], "nodes": [{{"name": "more", "op": "Less", "inputs": ["i", 3]}}]}},
        "body": {{"inputs": ["i", "sum"], "outputs": ["next", "total"], "nodes": [
          {{"name": "next", "op": "Add", "inputs": ["i", 1]}},
          {{"name": "index", "op": "Add", "inputs": ["at", "i"]}},
          {{"name": "pick", "op": "Gather", "inputs": ["table", "index"], "device": "{}"}},
          {{"name": "total", "op": "Add", "inputs": ["sum", "pick"]}}]}}}}}}],
    "outputs": ["loop:1"]}})",
                     device);
}

Given lookup_at(int64_t at) { return {Tensor::of<float>({8}, {0, 1, 2, 3, 4, 5, 6, 7}), number(at)}; }

/// Its second stage has a plan for each count of positive elements.
constexpr const char* positives = R"({
  "inputs": [{"name": "x", "dtype": "float32", "shape": [48]}],
  "nodes": [
    {"name": "positive", "op": "Greater", "inputs": ["x", 0]},
    {"name": "some", "op": "Compress", "inputs": ["x", "positive"]},
    {"name": "squares", "op": "Mul", "inputs": ["some", "some"], "device": "gpu:0"},
    {"name": "sum", "op": "ReduceSum", "inputs": ["squares"]}],
  "outputs": ["some", "sum"]})";

Tensor with_positives(int count) {
  std::vector<float> values(48, -1);
  std::fill_n(values.begin(), count, static_cast<float>(count));
  return Tensor::of({48}, values);
}

constexpr const char* counter = R"({
  "inputs": [{"name": "x", "dtype": "int64", "shape": []}],
  "variables": [{"name": "total", "value": 0}],
  "nodes": [{"name": "add", "op": "AssignAdd", "inputs": ["total", "x"]}],
  "outputs": ["total"]})";

/// The nodes are in one line, so two requests come to the kernels in the same order.
Model network() {
  Model model = parse_json_model(R"({
    "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 32, 16, 16]}],
    "nodes": [
      {"name": "wide", "op": "Conv", "inputs": ["x", "square"], "attrs": {"pads": [1, 1, 1, 1]}},
      {"name": "grouped", "op": "Conv", "inputs": ["wide", "groups"], "attrs": {"group": 8, "pads": [1, 1, 1, 1]}},
      {"name": "up", "op": "Conv", "inputs": ["grouped", "points"]},
      {"name": "positive", "op": "Relu", "inputs": ["up"]},
      {"name": "each", "op": "Conv", "inputs": ["positive", "taps"], "attrs": {"group": 32, "pads": [1, 1, 1, 1]}},
      {"name": "down", "op": "Conv", "inputs": ["each", "points"]},
      {"name": "rows", "op": "Reshape", "inputs": ["down", [1, 2, 64, 64]]},
      {"name": "q", "op": "MatMul", "inputs": ["rows", "matrix"]},
      {"name": "k", "op": "Transpose", "inputs": ["q"], "attrs": {"perm": [0, 1, 3, 2]}},
      {"name": "scores", "op": "MatMul", "inputs": ["q", "k"]},
      {"name": "shares", "op": "Softmax", "inputs": ["scores"]},
      {"name": "mixed", "op": "MatMul", "inputs": ["shares", "q"]},
      {"name": "own", "op": "MatMul", "inputs": ["mixed", "mixed"]},
      {"name": "flat", "op": "Reshape", "inputs": ["own", [128, 64]]},
      {"name": "turned", "op": "Transpose", "inputs": ["flat"]},
      {"name": "y", "op": "MatMul", "inputs": ["turned", "large"]}],
    "outputs": ["y"]})",
                                 "graph.json");
  model.graph.constants = {{"square", pattern({32, 32, 3, 3}, 1)}, {"groups", pattern({32, 4, 3, 3}, 2)},
                           {"points", pattern({32, 32, 1, 1}, 3)}, {"taps", pattern({32, 1, 3, 3}, 4)},
                           {"matrix", pattern({64, 64}, 5)},       {"large", pattern({128, 128}, 8)}};
  return model;
}

TEST_CASE("two requests are inside each of a network's kernels at once, and each gets its own result") {
  const bool on_gpu = GENERATE(false, true);
  Setup setup{.cpus = 1, .gpus = on_gpu ? 1 : 0, .cores = GENERATE(2, 4)};
  if (on_gpu) setup.plan.placement.device = DeviceName{DeviceKind::gpu, 0};
  const std::vector<Given> requests = {{pattern({1, 32, 16, 16}, 6)}, {pattern({1, 32, 16, 16}, 7)}};
  DecisionLog log(false);
  Workload workload(network(), {}, log);
  const auto output_of = [&](const Outputs& outputs) {
    return outputs->values(workload.selection.fetches)[0].tensor.clone();
  };

  const Machine plain = machine_for(setup);
  Session alone(workload, plain, setup.plan, {}, log);
  Recorder recorder(alone.workers(), 0);
  std::vector<Tensor> wanted;
  for (const Given& inputs : requests) wanted.push_back(output_of(alone.run(inputs, &recorder)));
  REQUIRE_FALSE(identical(wanted[0], wanted[1]));
  std::string kernels;
  for (const Site& site : recorder.sites()) kernels += site.kernel + "\n";
  CHECK_THAT(kernels, ContainsSubstring("oneDNN"));
  if (!on_gpu) CHECK_THAT(kernels, ContainsSubstring("attention"));

  std::barrier meeting(2);
  const auto meet = [&] { meeting.arrive_and_wait(); };
  setup.wrap_device = with_hooks({.before_kernel = meet, .after_kernel = meet});
  const Machine machine = machine_for(setup);
  Session session(workload, machine, setup.plan, {}, log);
  std::vector<Tensor> got(6);
  on_threads(2, [&](int thread) {
    for (size_t k = thread; k < got.size(); k += 2) got[k] = output_of(session.run(requests[thread]));
  });
  for (size_t k = 0; k < got.size(); ++k) require_close(got[k], wanted[k % 2], 0, 0);
}

TEST_CASE("requests that run at once each have their own loop values, on any device") {
  Setup setup{.cores = GENERATE(1, 4)};
  setup.simulation.shuffle_seed = 1;
  std::vector<Given> requests;
  for (int k = 0; k < 12; ++k) requests.push_back({pattern({8}, k), number(k % 6)});
  require_own_results(lookups(GENERATE("cpu:0", "cpu:1", "gpu:0")), setup, requests, {"table", "at"});
}

TEST_CASE("requests that run at once share the plans of later stages, even as the cache drops them") {
  std::vector<Given> requests;
  for (int k = 0; k < 90; ++k) requests.push_back({with_positives(k / 2 % 40)});
  require_own_results(positives, {.cores = GENERATE(1, 4)}, requests, {"x"});
}

TEST_CASE("outputs keep their values while they are held, and may be the next step's inputs") {
  Trial trial(R"({"inputs": [{"name": "x", "dtype": "int64", "shape": []}],
                  "nodes": [{"name": "y", "op": "Add", "inputs": ["x", 1]}], "outputs": ["y"]})",
              {});
  const Outputs first = trial.session().run(Given{number(10)});
  const Outputs second = trial.session().run(Given{first->values(trial.fetches())[0].tensor});
  CHECK(trial.step(Given{number(20)}).at("y").integer_at(0) == 21);
  CHECK(trial.copy_of(first).at("y").integer_at(0) == 11);
  CHECK(trial.copy_of(second).at("y").integer_at(0) == 12);
}

TEST_CASE("an input that is refilled between steps is read again, on any device") {
  Trial trial(lookups(GENERATE("cpu:0", "gpu:0")), {});
  Given given = lookup_at(1);
  CHECK(trial.step(given).at("loop:1").values<float>()[0] == 1 + 2 + 3);
  given[0].mutable_values<float>()[2] = 20;
  CHECK(trial.step(given).at("loop:1").values<float>()[0] == 1 + 20 + 3);
}

TEST_CASE("a refilled input is read again by a GPU that gets it through a loop on the host") {
  Setup setup;
  setup.plan.placement.leave_data_on_devices = GENERATE(false, true);
  // `grown` changes shape on each trip, so the host runs the loop, and `same` passes through it untouched.
  const std::string graph = R"({
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}],
    "nodes": [
      {"name": "loop", "op": "While", "inputs": [0, [1.0], "x"], "attrs": {
        "cond": {"inputs": ["i", "grown", "same"], "outputs": ["more"],
                 "nodes": [{"name": "more", "op": "Less", "inputs": ["i", 2]}]},
        "body": {"inputs": ["i", "grown", "same"], "outputs": ["next", "longer", ")" +
                            std::string(GENERATE("x", "same")) + R"("], "nodes": [
          {"name": "next", "op": "Add", "inputs": ["i", 1]},
          {"name": "longer", "op": "Concat", "inputs": ["grown", "grown"], "attrs": {"axis": 0}}]}}},
      {"name": "y", "op": "Neg", "inputs": ["loop:2"], "device": "gpu:0"}],
    "outputs": ["y", "loop:1"]})";
  Trial trial(graph, setup);
  REQUIRE_FALSE(trial.session().is_static());
  Given given = {Tensor::of<float>({2}, {1, 2})};
  CHECK(trial.step(given).at("y").values<float>()[1] == -2);
  given[0].mutable_values<float>()[1] = 20;
  CHECK(trial.step(given).at("y").values<float>()[1] == -20);
}

TEST_CASE("requests that write a variable take turns, and each sees the value that its own step left") {
  constexpr int threads = 3;
  constexpr int steps = 40;
  Trial trial(counter, {});
  std::vector<std::vector<int64_t>> seen(threads);
  on_threads(threads, [&](int thread) {
    for (int step = 0; step < steps; ++step)
      seen[thread].push_back(trial.step(Given{number(1)}).at("total").integer_at(0));
  });
  std::set<int64_t> totals;
  for (const std::vector<int64_t>& own : seen) totals.insert(own.begin(), own.end());
  CHECK(std::ssize(totals) == threads * steps);
  CHECK(*totals.rbegin() == threads * steps);

  const Outputs held = trial.session().run(Given{number(1000)});
  trial.step(Given{number(1)});
  CHECK(trial.copy_of(held).at("total").integer_at(0) == threads * steps + 1000);
}

void require_recovery(const Setup& setup, std::string_view device) {
  Trial trial(lookups(device), setup);
  for (int64_t at = 0; at < 3; ++at) {
    REQUIRE_THROWS_WITH(trial.step(lookup_at(6)), ContainsSubstring("pick"));
    for (int step = 0; step < 3; ++step)
      CHECK(trial.step(lookup_at(at + step)).at("loop:1").double_at(0) == 3.0 * (at + step) + 3);
  }
}

TEST_CASE("a request after a failed one gives the right result") {
  require_recovery({.cores = GENERATE(1, 4)}, GENERATE("cpu:0", "gpu:0"));
}

// It is hidden, because it needs a driver, real or fake.
TEST_CASE("a request after one with a bad index gives the right result on a CUDA device", "[.cuda]") {
  require_recovery({.cuda = true}, GENERATE("cpu:0", "gpu:0"));
}

TEST_CASE("a request that fails does not disturb those beside it") {
  constexpr int steps = 20;
  Trial trial(lookups(GENERATE("cpu:0", "gpu:0")), {});
  int failures = 0;
  std::vector<double> sums;
  on_threads(2, [&](int thread) {
    for (int step = 0; step < steps; ++step) {
      if (thread == 0) {
        sums.push_back(trial.step(lookup_at(2)).at("loop:1").double_at(0));
        continue;
      }
      try {
        trial.step(lookup_at(7));
      } catch (const Error&) {
        ++failures;
      }
    }
  });
  CHECK(failures == steps);
  CHECK(sums == std::vector<double>(steps, 9));
}

TEST_CASE("a request after a simulated GPU's failure in a later stage gives the right result") {
  Setup setup;
  setup.simulation.fail_at = 2;
  Trial trial(positives, setup);
  REQUIRE_THROWS_WITH(trial.step(Given{with_positives(3)}), ContainsSubstring("failed operation 2"));
  CHECK(trial.step(Given{with_positives(3)}).at("sum").double_at(0) == 27);
}

/// Each trip adds 1 to `moment` and then `moment` to `weight`. `at` and `before` are indices.
constexpr const char* training = R"({
  "inputs": [{"name": "at", "dtype": "int64", "shape": []}, {"name": "before", "dtype": "int64", "shape": []},
             {"name": "x", "dtype": "float32", "shape": [2, 4], "default": {"shape": [2, 4], "fill": 0.5}}],
  "variables": [{"name": "weight", "value": {"shape": [4], "fill": 0}},
                {"name": "moment", "value": {"shape": [4], "fill": 0}}],
  "nodes": [
    {"name": "start", "op": "Gather", "inputs": [[0], "before"]},
    {"name": "loop", "op": "While", "inputs": ["start"], "attrs": {
      "cond": {"inputs": ["i"], "outputs": ["more"], "nodes": [{"name": "more", "op": "Less", "inputs": ["i", 2]}]},
      "body": {"inputs": ["i"], "outputs": ["next"], "nodes": [
        {"name": "replicas", "op": "Replicate", "inputs": ["x"], "attrs": {"devices": ["gpu:0", "gpu:1"], "body": {
          "inputs": ["xs"], "outputs": [], "nodes": [{"name": "train", "op": "Execute", "attrs": {"body": {
            "outputs": [], "nodes": [
              {"name": "own", "op": "ReduceSum", "inputs": ["xs", [0]], "attrs": {"keepdims": 0}},
              {"name": "gradient", "op": "AllReduce", "inputs": ["own"]},
              {"name": "faster", "op": "AssignAdd", "inputs": ["moment", "gradient"]},
              {"name": "moved", "op": "Add", "inputs": ["weight", "faster"]},
              {"name": "update", "op": "Assign", "inputs": ["weight", "moved"]},
              {"name": "used", "op": "MatMul", "inputs": ["xs", "weight"]}]}}}]}}},
        {"name": "index", "op": "Add", "inputs": ["i", "at"]},
        {"name": "next", "op": "Gather", "inputs": [[1, 2], "index"]}]}}}],
  "outputs": ["loop", "weight", "moment"]})";

TEST_CASE("after a failure in a loop with sharded state, steps are refused until the variables are reset") {
  Trial trial(training, {});
  const auto& variables = trial.session().plan().program.variables;
  REQUIRE(std::ranges::any_of(variables, &Variable::shard));
  const auto require_good_step = [&](double moment, double weight) {
    const Tensors outputs = trial.step(Given{number(0), number(0)});
    CHECK(outputs.at("moment").double_at(3) == moment);
    CHECK(outputs.at("weight").double_at(3) == weight);
  };
  require_good_step(2, 1 + 2);

  // A failure before the loop loses nothing.
  REQUIRE_THROWS_WITH(trial.step(Given{number(0), number(5)}), ContainsSubstring("\"start\""));
  require_good_step(4, 1 + 2 + 3 + 4);

  REQUIRE_THROWS_WITH(trial.step(Given{number(2), number(0)}), ContainsSubstring("next\""));
  for (int step = 0; step < 2; ++step)
    CHECK_THROWS_WITH(trial.step(Given{number(0), number(0)}), ContainsSubstring("reset the variables"));
  CHECK_THROWS_WITH(trial.session().checkpoint(), ContainsSubstring("reset the variables"));
  trial.session().reset_variables();
  require_good_step(2, 1 + 2);
}

TEST_CASE("a request after one that timed out gives the right result, but none follows an abort") {
  // With `forever` the loop never ends. The other steps are far shorter than the limit.
  const std::string json = R"({
    "inputs": [{"name": "forever", "dtype": "bool", "shape": []}],
    "nodes": [{"name": "loop", "op": "While", "inputs": [7], "attrs": {
      "cond": {"inputs": ["i"], "outputs": ["more"], "nodes": [{"name": "more", "op": "Identity", "inputs": ["forever"]}]},
      "body": {"inputs": ["i"], "outputs": ["next"], "nodes": [{"name": "next", "op": "Neg", "inputs": ["i"]}]}}}],
    "outputs": ["loop"]})";
  Setup setup = serial_setup(2);
  setup.run.timeout_s = 1;
  Trial trial(json, setup);
  const auto run = [&](bool forever) { return trial.step(Given{Tensor::of<bool>({}, {forever})}); };
  REQUIRE_THROWS_WITH(run(true), ContainsSubstring("timed out"));
  CHECK(run(false).at("loop").integer_at(0) == 7);
  trial.session().abort({Fault::interrupted, "interrupted"});
  for (int step = 0; step < 2; ++step) REQUIRE_THROWS_WITH(run(false), "graph.json: interrupted");
}

TEST_CASE("inputs that do not fit the graph are refused by name") {
  Setup setup;
  setup.give({{"n", number(3)}});
  Trial trial(R"({"inputs": [{"name": "n", "dtype": "int64", "shape": []}],
                  "nodes": [{"name": "y", "op": "Range", "inputs": [0, "n", 1]}], "outputs": ["y"]})",
              setup);
  CHECK(trial.step(Given{number(4)}).at("y").count() == 4);
  CHECK_THROWS_WITH(trial.step(Given{pattern({2}, 0)}),
                    ContainsSubstring("input \"n\": it is float32, but the graph declares int64"));
  CHECK_THROWS_WITH(trial.step(Given{number(3), number(3)}), ContainsSubstring("it has 1 input, not 2"));
  CHECK(trial.step(Given{number(3)}).at("y").count() == 3);
}

}  // namespace
}  // namespace graphrun::testing
