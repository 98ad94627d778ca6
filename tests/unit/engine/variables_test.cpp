// Orders among the accesses to a variable that few random graphs depend on.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/support/close.h"
#include "tests/support/trial.h"

namespace graphrun::testing {
namespace {

/// One trip, in which two replicas run `nodes`. There, `sum` is [4, 6].
Tensors train_once(const std::string& nodes) {
  const std::string json = R"({
    "variables": [{"name": "u", "value": [10.0, 20.0]}, {"name": "v", "value": [30.0, 40.0]}],
    "nodes": [{"name": "loop", "op": "Loop", "inputs": [1, true], "attrs": {"body": {
      "inputs": ["i", "more"], "outputs": ["more"], "nodes": [
      {"name": "each", "op": "Replicate", "inputs": [[[1.0, 2.0], [3.0, 4.0]]], "attrs": {
        "devices": ["gpu:0", "gpu:1"], "body": {"inputs": ["x"], "outputs": [], "nodes": [
        {"name": "step", "op": "Execute", "attrs": {"body": {"outputs": [], "nodes": [
          {"name": "row", "op": "Reshape", "inputs": ["x", [2]]},
          {"name": "sum", "op": "AllReduce", "inputs": ["row"]},)" +
                           nodes + R"(]}}}]}}}]}}}],
    "outputs": ["u", "v"]})";
  return Trial(json, GENERATE(serial_setup(2), Setup())).step();
}

void require_pair(const Tensor& got, float first, float second) {
  require_close(got, Tensor::of<float>({2}, {first, second}), 0, 0);
}

TEST_CASE("a sharded variable that a trip writes and never reads ends with what was written") {
  require_pair(train_once(R"({"name": "set", "op": "Assign", "inputs": ["u", "sum"]})").at("u"), 4, 6);
}

TEST_CASE("replicas may assign one mirrored variable straight to another") {
  const Tensors results = train_once(R"({"name": "row_of_u", "op": "Unsqueeze", "inputs": ["u", [0]]},
                                        {"name": "copy", "op": "Assign", "inputs": ["u", "v"],
                                         "after": ["row_of_u"]},
                                        {"name": "set", "op": "Assign", "inputs": ["v", "sum"]})");
  require_pair(results.at("u"), 30, 40);
  require_pair(results.at("v"), 4, 6);
}

TEST_CASE("a read waits for an earlier write, past a known branch whose other side would have written") {
  const std::string json = R"({
    "variables": [{"name": "w", "value": [0.0, 0.0]}],
    "nodes": [
      {"name": "late", "op": "Delay", "inputs": [[1.0, 2.0]], "attrs": {"us": 1}, "device": "gpu:0"},
      {"name": "set", "op": "Assign", "inputs": ["w", "late"]},
      {"name": "maybe", "op": "If", "inputs": [false], "attrs": {
        "then_branch": {"nodes": [{"name": "clear", "op": "Assign", "inputs": ["w", 0]}], "outputs": []},
        "else_branch": {"nodes": [], "outputs": []}}},
      {"name": "seen", "op": "Neg", "inputs": ["w"]}],
    "outputs": ["seen"]})";
  require_pair(Trial(json, {}).step().at("seen"), -1, -2);
}

}  // namespace
}  // namespace graphrun::testing
