// Each rank's part of a plan, with no rank running.
#include "core/plan/projection.h"

#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>

#include "core/base/overloaded.h"
#include "core/planner/pipeline.h"
#include "tests/support/trial.h"

namespace graphrun::testing {
namespace {

/// Plans for `ranks` processes that each have one CPU.
Plan plan_for(const std::string& json, int ranks) {
  const Setup setup{.cpus = 1, .gpus = 0, .cores = 1};
  Machine machine = machine_for(setup);
  for (int rank = 1; rank < ranks; ++rank) {
    DeviceSpec spec = machine.devices[host];
    spec.name.task = rank;
    machine.devices.push_back(spec);
  }
  DecisionLog log(false);
  Workload workload(parse_json_model(json, "graph.json"), {}, log);
  return make_plan(workload.lower_first().program, true, machine, setup.plan, {}, log);
}

/// Describes a rank's exchanges in the main graph, in their order.
Strings exchanges_of(const Plan& plan, int rank) {
  Strings lines;
  const Projection projection = project(plan, rank);
  for (const PlannedExchange& exchange : projection.at({}).exchanges) {
    lines.push_back(match(
        exchange.how, [](const RankSend& send) { return fmt::format("send {} to {}", send.bytes, send.to); },
        [](const RankReceive& receive) {
          return fmt::format("receive {} from {}", receive.bytes, receive.from);
        },
        [](const RankCollective& all) {
          return fmt::format("combine {} among {}", all.count, all.members);
        }));
  }
  return lines;
}

/// Returns a rank's duty for each of the main graph's tasks of one kind.
std::vector<Duty> duties_of(const Plan& plan, int rank, TaskKind kind) {
  std::vector<Duty> duties;
  const Projection projection = project(plan, rank);
  for (const TaskId id : plan.main.schedule.tasks.ids()) {
    if (plan.main.schedule.tasks[id].kind == kind) duties.push_back(projection.at({}).duties[id]);
  }
  return duties;
}

constexpr const char* relay = R"({
  "inputs": [{"name": "x", "dtype": "float32", "shape": [4]}],
  "nodes": [
    {"name": "a", "op": "Cast", "inputs": ["x"], "attrs": {"to": "float64"}, "device": "/task:1/cpu:0"},
    {"name": "b", "op": "Cast", "inputs": ["a"], "attrs": {"to": "int8"}, "device": "/task:2/cpu:0"}],
  "outputs": ["b"]})";

constexpr const char* loop_on_rank_one = R"({
  "inputs": [{"name": "n", "dtype": "int64", "shape": []}],
  "nodes": [{"name": "loop", "op": "While", "inputs": [0], "attrs": {
    "cond": {"inputs": ["i"], "outputs": ["more"], "nodes": [{"name": "more", "op": "Less", "inputs": ["i", "n"]}]},
    "body": {"inputs": ["i"], "outputs": ["next"], "nodes": [
      {"name": "next", "op": "Add", "inputs": ["i", 1], "device": "/task:1/cpu:0"}]}}}],
  "outputs": ["loop"]})";

TEST_CASE("a single process runs every task and exchanges nothing") {
  for (const auto& [region, segment] : project(plan_for(loop_on_rank_one, 1), 0)) {
    CHECK_FALSE(segment.duties.empty());
    CHECK(std::ranges::count(segment.duties, Duty::run) == std::ssize(segment.duties));
    CHECK(segment.exchanges.empty());
  }
}

TEST_CASE("a transfer is a send on one rank and a receive on another, and a rank runs only its own kernels") {
  const Plan plan = plan_for(relay, 4);
  CHECK(exchanges_of(plan, 0) == Strings{"send 16 to [1]", "receive 4 from 2"});
  CHECK(exchanges_of(plan, 1) == Strings{"receive 16 from 0", "send 32 to [2]"});
  CHECK(exchanges_of(plan, 2) == Strings{"receive 32 from 1", "send 4 to [0]"});
  CHECK(exchanges_of(plan, 3).empty());
  CHECK(duties_of(plan, 1, TaskKind::compute) == std::vector{Duty::run, Duty::skip});
  CHECK(duties_of(plan, 2, TaskKind::compute) == std::vector{Duty::skip, Duty::run});
  CHECK(duties_of(plan, 3, TaskKind::recv) == std::vector(3, Duty::cross));
}

TEST_CASE("each send has a tag of its own, and exactly one receive has that tag") {
  using Message = std::tuple<int, int, int, int64_t>;
  for (const char* json : {relay, loop_on_rank_one}) {
    const Plan plan = plan_for(json, 3);
    std::map<int, Message> sent;
    std::map<int, Message> received;
    for (int rank = 0; rank < 3; ++rank) {
      for (const auto& [region, segment] : project(plan, rank)) {
        for (const PlannedExchange& exchange : segment.exchanges) {
          const auto task = static_cast<int>(exchange.task.index());
          if (const auto* send = std::get_if<RankSend>(&exchange.how))
            CHECK(sent.try_emplace(send->tag, task, rank, send->to.at(0), send->bytes).second);
          if (const auto* receive = std::get_if<RankReceive>(&exchange.how))
            CHECK(received.try_emplace(receive->tag, task, receive->from, rank, receive->bytes).second);
        }
      }
    }
    CHECK(sent.size() >= 3);
    CHECK(sent == received);
  }
}

TEST_CASE("rank 0 tells a loop's condition only to the ranks that have work inside it") {
  const Plan plan = plan_for(loop_on_rank_one, 3);
  CHECK(std::ranges::count(exchanges_of(plan, 0), "send 1 to [1]") == 1);
  CHECK(std::ranges::count(exchanges_of(plan, 1), "receive 1 from 0") == 1);
  CHECK(exchanges_of(plan, 2).empty());
  CHECK(duties_of(plan, 1, TaskKind::control) == std::vector{Duty::run});
  CHECK(duties_of(plan, 2, TaskKind::control) == std::vector{Duty::skip});
}

TEST_CASE("every member queues its collectives in the order in which they should be ready") {
  // The first AllReduce in the file waits for a long delay, so the second goes ahead of it.
  const Plan plan = plan_for(R"({
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2, 3]}, {"name": "y", "dtype": "float32", "shape": [2, 5]}],
    "nodes": [{"name": "each", "op": "Replicate", "inputs": ["x", "y"], "attrs": {
      "devices": ["/task:0/cpu:0", "/task:1/cpu:0"], "body": {"inputs": ["a", "b"], "outputs": ["late", "early"], "nodes": [
        {"name": "slow", "op": "Delay", "inputs": ["a"], "attrs": {"us": 1000}},
        {"name": "late", "op": "AllReduce", "inputs": ["slow"]},
        {"name": "quick", "op": "Neg", "inputs": ["b"]},
        {"name": "early", "op": "AllReduce", "inputs": ["quick"]}]}}}],
    "outputs": ["each:0", "each:1"]})",
                             2);
  for (int rank = 0; rank < 2; ++rank) {
    const Strings lines = exchanges_of(plan, rank);
    REQUIRE(lines.size() >= 2);
    CHECK(Strings(lines.end() - 2, lines.end()) ==
          Strings{"combine 5 among [0, 1]", "combine 3 among [0, 1]"});
    const std::vector<PlannedExchange> exchanges = project(plan, rank).at({}).exchanges;
    const PlannedExchange& early = exchanges[exchanges.size() - 2];
    CHECK_FALSE(early.after);
    CHECK(exchanges.back().after == early.task);
  }
}

}  // namespace
}  // namespace graphrun::testing
