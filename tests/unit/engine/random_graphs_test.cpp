// Properties of whole runs, on seeded random graphs.
#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/close.h"
#include "tests/support/dice.h"
#include "tests/support/random_graph.h"

namespace graphrun::testing {
namespace {

/// For the outputs that are rounded, whose sizes are at most e^3. All others must be equal.
constexpr double relative_tolerance = 2e-5;
constexpr double absolute_tolerance = 2e-6;
constexpr int steps = 3;

struct Sample {
  explicit Sample(uint64_t seed, const GraphTraits& traits = {})
      : dice(~seed),
        sketch(random_graph(seed, traits)),
        json(to_json(sketch)),
        batch(dice.pick<int64_t>({0, 1, 1, 2, 3, 5, 10, 10, 40, 40, 130, 700})),
        inputs(random_inputs(sketch, batch, seed)) {}

  /// Any counts of threads and streams, and any order of the streams' work.
  Setup any_setup() {
    const auto up_to = [&](int most) { return static_cast<int>(dice.between(1, most)); };
    Setup setup{.cores = up_to(4), .simulation = {.shuffle_seed = static_cast<uint64_t>(dice.between(0, 3))}};
    setup.plan.concurrency = {up_to(5), up_to(4), up_to(3), up_to(4)};
    setup.plan.level = dice.pick<int>({0, 1, 2, 2, 2});
    setup.plan.placement.leave_data_on_devices = dice.one_in(4);
    for (const auto& entry : sketch.variables) {
      if (dice.one_in(3))
        setup.workload.pins.push_back({entry.first, DeviceName{DeviceKind::gpu, up_to(2) - 1}});
    }
    setup.give(inputs);
    return setup;
  }

  Setup serial(int level) const {
    Setup setup = serial_setup(level);
    setup.give(inputs);
    return setup;
  }

  void require_step(Trial& trial, const Tensors& wanted) const {
    for (const auto& [name, got] : trial.step()) {
      CAPTURE(name);
      const bool rounded = sketch.rounded.contains(name);
      require_close(got, wanted.at(name), rounded ? relative_tolerance : 0, rounded ? absolute_tolerance : 0);
    }
  }

  Dice dice;
  Sketch sketch;
  std::string json;
  int64_t batch;
  Tensors inputs;
};

template <typename Runner>
std::vector<Tensors> results_of(Runner runner) {
  std::vector<Tensors> results(steps);
  for (Tensors& outputs : results) outputs = runner.step();
  return results;
}

/// The user's nodes in each fused kernel.
std::multiset<std::string> clusters_of(const Program& program) {
  std::multiset<std::string> clusters;
  for_each_graph(program, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      std::set<std::string> names;
      for (const OriginId origin : node.covers) names.insert(program.origins[origin].name);
      if (!names.empty()) clusters.insert(fmt::to_string(fmt::join(names, " ")));
    }
  });
  return clusters;
}

TEST_CASE("at every level of optimisation, a graph gives what its nodes give one by one") {
  const uint64_t seed = GENERATE(seeds(250));
  const Sample sample(seed);
  const std::vector<Tensors> wanted = results_of(Interpreter(sample.sketch, sample.inputs));
  for (const int level : {0, 1, 2}) {
    CAPTURE(seed, level, sample.batch);
    Trial trial(sample.json, sample.serial(level));
    for (const Tensors& outputs : wanted) sample.require_step(trial, outputs);
  }
}

void require_serial_results(const Sample& sample, const Setup& setup) {
  CAPTURE(setup.plan.level, setup.plan.placement.leave_data_on_devices, sample.batch);
  const std::vector<Tensors> wanted = results_of(Trial(sample.json, sample.serial(0)));
  Trial trial(sample.json, setup);
  for (const Tensors& outputs : wanted) sample.require_step(trial, outputs);

  INFO("after the warm-up");
  Recorder recorder(trial.session().workers(), 0);
  time_steps(trial.session(), {.warmup = 3, .steps = steps - 1}, &recorder);
  sample.require_step(trial, wanted.back());
}

TEST_CASE(
    "any pins, threads and order of streams give the serial run's results, before and after a warm-up") {
  const uint64_t seed = GENERATE(seeds(250));
  CAPTURE(seed);
  Sample sample(seed);
  require_serial_results(sample, sample.any_setup());
}

// Hidden, because it needs a driver, real or fake.
TEST_CASE("CUDA's streams, replayed graphs and collectives give the serial run's results", "[.cuda]") {
  const uint64_t seed = GENERATE(seeds(16));
  CAPTURE(seed);
  Sample sample(seed);
  Setup setup = sample.any_setup();
  setup.cuda = true;
  if (sample.dice.flip()) setup.plan.placement.device = DeviceName{DeviceKind::gpu, 0};
  require_serial_results(sample, setup);
}

TEST_CASE("clusters are the same at every batch size") {
  const uint64_t seed = GENERATE(seeds(150));
  const std::string json = to_json(random_graph(seed));
  const auto clusters_at = [&](int64_t batch) {
    Setup setup = serial_setup(2);
    setup.workload.dims = {{"batch", batch}};
    return clusters_of(Planned(json, setup).plan.program);
  };
  const std::multiset<std::string> wanted = clusters_at(10);
  for (const int64_t batch : {1, 2, 100'000}) {
    CAPTURE(seed, batch);
    REQUIRE(clusters_at(batch) == wanted);
  }
}

TEST_CASE("a deterministic run gives the same bits at every count of threads and streams") {
  const uint64_t seed = GENERATE(seeds(60));
  Sample sample(seed, {.exact_sums = false});
  Setup setup = sample.any_setup();
  setup.plan.deterministic = true;
  CAPTURE(seed, setup.plan.level, sample.batch);
  const auto results_with = [&](int count) {
    setup.cores = count;
    setup.plan.concurrency = {.threads = count, .streams = count};
    return results_of(Trial(sample.json, setup)).back();
  };
  const Tensors wanted = results_with(1);
  for (const int count : {2, 5}) {
    for (const auto& [name, got] : results_with(count)) {
      CAPTURE(count, name);
      REQUIRE(identical(got, wanted.at(name)));
    }
  }
}

TEST_CASE("whichever operation of a GPU fails, the step ends with that error") {
  const uint64_t seed = GENERATE(seeds(12));
  Sample sample(seed);
  Setup setup = sample.any_setup();
  setup.plan.placement.device = DeviceName{DeviceKind::gpu, 0};
  setup.plan.placement.leave_data_on_devices = false;
  const Tensors wanted = Trial(sample.json, sample.serial(0)).step();
  for (int64_t& operation = ++setup.simulation.fail_at;; ++operation) {
    CAPTURE(seed, operation);
    Trial trial(sample.json, setup);
    try {
      // A failure that went unreported would leave some result unmade.
      sample.require_step(trial, wanted);
      break;
    } catch (const Error& error) {
      const std::string message = error.what();
      CAPTURE(message);
      REQUIRE(error.fault() == Fault::run_failed);
      REQUIRE(message.ends_with(fmt::format("failed operation {}, as it was told to", operation)));
    }
  }
}

TEST_CASE("a bad index ends the step with an error that names its node, wherever it runs") {
  const uint64_t seed = GENERATE(seeds(40));
  Sample sample(seed);
  const Setup setup = sample.any_setup();
  SketchGraph& graph = sample.sketch.graph;
  const std::string device = sample.dice.pick<std::string>({"cpu:0", "cpu:1", "gpu:0"});
  graph.nodes.push_back({"any", "Cast", {sample.dice.pick(graph.outputs)}, R"("to": "int64")"});
  graph.nodes.push_back({"most", "ReduceMax", {"any"}});
  graph.nodes.push_back({"index", "Max", {"most", "3"}});
  graph.nodes.push_back(
      {"bad", "Gather", {"[1,2,3]", "index"}, "", fmt::format(R"(, "device": "{}")", device)});
  graph.outputs.emplace_back("bad");
  CAPTURE(seed);
  Trial trial(to_json(sample.sketch), setup);
  REQUIRE_THROWS_WITH(trial.step(), Catch::Matchers::ContainsSubstring(R"(node "bad" (Gather))"));
}

}  // namespace
}  // namespace graphrun::testing
