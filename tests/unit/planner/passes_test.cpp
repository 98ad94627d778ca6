// Each pass on a small graph: what it leaves, as text, or what it decides.
#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "core/planner/pipeline.h"
#include "tests/support/sketch.h"
#include "tests/support/temp_dir.h"

namespace graphrun::testing {
namespace {

using Nodes = std::vector<SketchNode>;

const std::string on_gpu = R"(, "device": "gpu:0")";

/// The nodes may use the input x, float32 [4, 4], and the variable w of the same type.
std::string graph_of(const Nodes& nodes, const Strings& outputs) {
  return to_json({.inputs = {{"x", {DType::float32, {4, 4}}}},
                  .variables = {{"w", Tensor::filled(DType::float32, {4, 4}, 0)}},
                  .graph = {.nodes = nodes, .outputs = outputs}});
}

/// The main graph as `pass` leaves it, with the type of x written as T.
std::string after(std::string_view pass, const std::string& json, int level = 2) {
  const TempDir folder;
  const Planned planned(json, {.plan = {.level = level, .dump_folder = folder.path()}});
  const std::vector<PassInfo> passes = list_passes();
  const auto index = std::ranges::find(passes, pass, &PassInfo::name) - passes.begin();
  std::string text = contents_of(folder / fmt::format("{:02}-{}.txt", index, pass));
  for (const auto& [from, to] :
       {std::pair<std::string, std::string>("float32[4,4]", "T"), {" (simulated)", ""}}) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from))
      text.replace(at, from.size(), to);
  }
  return text.substr(text.find("main:") + 5);
}

/// The reason that a pass gives for each action on a node, as "action: reason".
std::set<std::string> decided(const Planned& planned, std::string_view pass, std::string_view node) {
  std::set<std::string> found;
  for (const Decision& decision : planned.log.decisions()) {
    if (decision.pass == pass && planned.plan.program.origins[decision.node].name == node)
      found.insert(fmt::format("{}: {}", decision.action, decision.reason));
  }
  return found;
}

bool decides(const std::string& json, std::string_view pass, std::string_view node, const std::string& what) {
  const std::set<std::string> found = decided(Planned(json, {}), pass, node);
  UNSCOPED_INFO(fmt::format("{} decided {}", pass, found));
  return found.contains(what);
}

TEST_CASE("prune keeps what outputs and writes need") {
  const std::string json = graph_of(
      {{"a", "Neg", {"x"}}, {"idle", "Exp", {"x"}}, {"b", "Abs", {"x"}}, {"set", "Assign", {"w", "b"}}},
      {"a"});
  CHECK(after("prune", json) == R"(
  x = Input 0 -> T
  a = Map neg (x) -> T
  b = Map abs (x) -> T
  set = Write $0 (b)
  return a
)");
  CHECK(decides(json, "prune", "idle", "removed: unused"));
}

TEST_CASE("simplify folds constants, merges twins and drops idle views") {
  const std::string json = graph_of({{"two", "Sqrt", {"4.0"}},
                                     {"a", "Neg", {"x"}},
                                     {"same", "Identity", {"x"}},
                                     {"twin", "Neg", {"same"}},
                                     {"sum", "Add", {"a", "twin"}}},
                                    {"sum", "two"});
  CHECK(after("simplify", json) == R"(
  two = Constant {2} -> float32[]
  x = Input 0 -> T
  a = Map neg (x) -> T
  sum = Map add (a, a) -> T
  return sum, two
)");
}

TEST_CASE("simplify folds the reshape of a constant only if it would be a copy") {
  const std::string json = graph_of({{"turned", "Transpose", {"[[1, 2], [3, 4]]"}},
                                     {"flat", "Reshape", {"turned", "[4]"}},
                                     {"tall", "Reshape", {"turned", "[2, 2, 1]"}}},
                                    {"flat", "tall"});
  CHECK_THAT(after("simplify", json), Catch::Matchers::ContainsSubstring("flat = Constant {1,3,2,4}") &&
                                          Catch::Matchers::ContainsSubstring("tall = View reshape [2,2,1]"));
}

TEST_CASE("simplify leaves apart random nodes, delays, and twins on different devices") {
  const Nodes nodes = {{"r1", "RandomNormal", {}, R"("shape": [2])"},
                       {"r2", "RandomNormal", {}, R"("shape": [2])"},
                       {"d1", "Delay", {"1.0"}, R"("us": 1)"},
                       {"d2", "Delay", {"1.0"}, R"("us": 1)"},
                       {"here", "Neg", {"x"}},
                       {"there", "Neg", {"x"}, "", on_gpu}};
  const Planned planned(graph_of(nodes, {"r1", "r2", "d1", "d2", "here", "there"}), {});
  for (const char* node : {"r2", "d1", "d2"}) CHECK(decided(planned, "simplify", node).empty());
  CHECK(decided(planned, "simplify", "there") == std::set<std::string>{"kept: different-pin"});
}

TEST_CASE("place follows inputs, keeps a variable with its writer, and moves what a device cannot run") {
  const std::string json = graph_of({{"a", "Neg", {"x"}, "", on_gpu},
                                     {"b", "Cast", {"a"}, R"("to": "int32")"},
                                     {"set", "Assign", {"w", "a"}, "", on_gpu},
                                     {"square", "MatMul", {"b", "b"}, "", on_gpu}},
                                    {"square"});
  CHECK(after("place", json) == R"(
  x = Input 0 -> T on cpu:0
  a = Map neg (x) -> T on gpu:0
  b = Map cast int32 (a) -> int32[4,4] on gpu:0
  set = Write $0 (a) on gpu:0
  square = MatMul (b, b) -> int32[4,4] on cpu:0
  return square
)");
  CHECK(decides(json, "place", "w", "placed: with-user"));
  CHECK_THROWS_WITH(Planned(json, {.plan = {.placement = {.strict = true}}}),
                    Catch::Matchers::ContainsSubstring("has no MatMul for int32"));
}

TEST_CASE("fuse makes one kernel of a diamond and its closing reduction") {
  const std::string json = graph_of({{"a", "Neg", {"x"}},
                                     {"b", "Abs", {"a"}},
                                     {"c", "Mul", {"a", "b"}},
                                     {"sum", "ReduceSum", {"c", "[1]"}}},
                                    {"sum"});
  CHECK(after("fuse", json) == R"(
  x = Input 0 -> T on cpu:0
  sum = Fused {s0=in0; s1=neg(s0); s2=abs(s1); s3=mul(s1,s2); out s3; Reduce sum 1..2})"
                               R"( (x) -> float32[4,1] on cpu:0
  return sum
)");
}

TEST_CASE("fuse says why it leaves an edge alone") {
  const auto objects = [](Nodes nodes, const std::string& reason) {
    nodes.insert(nodes.begin(), {"a", "Neg", {"x"}});
    return decides(graph_of(nodes, {"z"}), "fuse", "z", "not-fused: " + reason);
  };
  CHECK(objects({{"z", "Abs", {"a"}, "", on_gpu}}, "different-device"));
  CHECK(objects({{"z", "Abs", {"a"}, "", R"(, "expensive": true)"}}, "marked-expensive"));
  CHECK(objects({{"b", "Exp", {"x"}}, {"z", "Abs", {"a"}, "", R"(, "after": ["b"])"}}, "control-edge"));
  CHECK(objects({{"z", "MatMul", {"a", "x"}}}, "product-input"));
  CHECK(objects({{"z", "Gather", {"a", "[0,1]"}}}, "gather-input"));
  CHECK(objects({{"z", "Softmax", {"a"}}}, "own-kernel"));
  CHECK(objects({{"b", "ReduceSum", {"a"}}, {"z", "Abs", {"b"}}}, "after-reduction"));
  CHECK(objects({{"b", "Softmax", {"a"}}, {"z", "Add", {"a", "b"}}}, "cycle"));
}

TEST_CASE("fuse moves a transpose out of a chain, finishes a product, and recognises Softmax") {
  const Nodes chain = {{"a", "Neg", {"x"}}, {"t", "Transpose", {"a"}}, {"b", "Abs", {"t"}}};
  CHECK(after("fuse", graph_of(chain, {"b"})) == R"(
  x = Input 0 -> T on cpu:0
  t = View transpose [1,0] (x) -> T on cpu:0
  b = Fused {s0=in0; s1=neg(s0); s2=abs(s1); out s2} (t) -> T on cpu:0
  return b
)");
  const Nodes dense = {{"h", "MatMul", {"x", "w"}}, {"b", "Add", {"h", "x"}}, {"y", "Relu", {"b"}}};
  CHECK(decides(graph_of(dense, {"y"}), "fuse", "y", "fused: epilogue"));
  const Nodes spelled = {{"top", "ReduceMax", {"x", "[-1]"}},
                         {"low", "Sub", {"x", "top"}},
                         {"e", "Exp", {"low"}},
                         {"sum", "ReduceSum", {"e", "[-1]"}},
                         {"y", "Div", {"e", "sum"}}};
  CHECK(decides(graph_of(spelled, {"y"}), "fuse", "e", "recognized: softmax"));
  CHECK(decides(graph_of(spelled, {"y", "e"}), "fuse", "y", "not-recognized: shared-part"));
}

TEST_CASE("partition sends a value once to each device, and a control edge with no value") {
  const std::string json = graph_of({{"a", "Softmax", {"x"}, "", on_gpu},
                                     {"b", "Delay", {"x"}, R"("us": 1)", on_gpu},
                                     {"c", "Softmax", {"x"}, "", R"(, "after": ["a", "b"])"}},
                                    {"c"});
  CHECK(after("partition", json) == R"(
  x = Input 0 -> T on cpu:0
  x~1 = Send #0 (x) on cpu:0
  x~2 = Recv #0 -> T on gpu:0
  a = Softmax (x~2) -> T on gpu:0
  b = Delay 1us (x~2) -> T on gpu:0
  a~1 = Send #1 on gpu:0 after a
  a~2 = Recv #1 on cpu:0
  b~1 = Send #2 on gpu:0 after b
  b~2 = Recv #2 on cpu:0
  c = Softmax (x) -> T on cpu:0 after a~2 after b~2
  return c
)");
}

TEST_CASE("layout makes a transpose strides, and copies it only for a kernel that needs rows") {
  const std::string json =
      graph_of({{"t", "Transpose", {"x"}}, {"a", "Neg", {"t"}}, {"s", "Softmax", {"t"}}}, {"a", "s"});
  CHECK(after("layout", json) == R"(
  x = Input 0 -> T on cpu:0
  t = View transpose [1,0] (x) -> T strides=[1,4] on cpu:0
  a = Fused {s0=in0; s1=neg(s0); out s1} (t) -> T on cpu:0
  s = Fused {s0=in0; out s0} (t) -> T on cpu:0
  s~1 = Softmax (s) -> T on cpu:0
  return a, s~1
)");
}

TEST_CASE("an update is made in its variable, and a snapshot that outlives a write is copied") {
  CHECK(decides(graph_of({{"step", "AssignAdd", {"w", "x"}}}, {"w"}), "variables", "step",
                "in-place: no-other-reader"));
  const std::string json = graph_of({{"old", "Identity", {"w"}}, {"set", "Assign", {"w", "x"}}}, {"old"});
  CHECK(decides(json, "variables", "w", "copied: read-after-write"));
}

TEST_CASE("cheap branches share one task, and each expensive one is offered as its own") {
  const auto tasks_for = [](const std::string& time, const std::string& extras) {
    const Nodes nodes = {{"a", "Delay", {"x"}, time, extras}, {"b", "Delay", {"x"}, time, extras}};
    std::vector<bool> offered;
    for (const Planned planned(graph_of(nodes, {"a", "b"}), {});
         const Task& task : planned.plan.main.schedule.tasks)
      offered.push_back(task.offered);
    return offered;
  };
  CHECK(tasks_for(R"("us": 1)", "") == std::vector{false});
  CHECK(tasks_for(R"("us": 100)", "") == std::vector{true, true});
  CHECK(tasks_for(R"("us": 100)", R"(, "expensive": false)") == std::vector{false});
  CHECK(tasks_for(R"("us": 1)", R"(, "expensive": true)") == std::vector{true, true});
}

TEST_CASE("a chain needs one buffer where its kernels work in place, and two where they do not") {
  const auto arena_bytes = [](const std::string& op) {
    const Nodes nodes = {{"a", op, {"x"}}, {"b", op, {"a"}}, {"c", op, {"b"}}, {"d", op, {"c"}}};
    return Planned(graph_of(nodes, {"d"}), serial_setup(0)).plan.main.memory.bytes[host];
  };
  CHECK(arena_bytes("Neg") == 64);
  CHECK(arena_bytes("Softmax") == 128);
}

}  // namespace
}  // namespace graphrun::testing
