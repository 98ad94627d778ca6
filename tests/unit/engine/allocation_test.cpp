// Counts this program's calls of operator new, on every thread.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <new>

#include "core/base/checked.h"
#include "tests/support/trial.h"

namespace {

std::atomic<int64_t> allocations = 0;

void* allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  const auto unit = static_cast<int64_t>(alignment);
  return std::aligned_alloc(unit, graphrun::round_up(static_cast<int64_t>(bytes) + 1, unit));
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

// A sanitizer brings its own form of each of these, so none can be left to call another.
void* operator new(size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new(size_t bytes, std::align_val_t alignment) { return or_throw(allocate(bytes, alignment)); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(bytes, alignment);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

namespace graphrun::testing {

TEST_CASE("a step with a loop, a branch, variables and transfers allocates nothing") {
  const std::string json = R"({
    "inputs": [{"name": "x", "dtype": "float32", "shape": [256, 256]}],
    "variables": [{"name": "trips", "value": 0}],
    "nodes": [
      {"name": "noise", "op": "RandomNormal", "attrs": {"shape": [256]}, "expensive": true},
      {"name": "loop", "op": "While", "inputs": [0, "x"], "attrs": {
        "cond": {"inputs": ["i", "y"], "outputs": ["more"],
                 "nodes": [{"name": "more", "op": "Less", "inputs": ["i", 5]}]},
        "body": {"inputs": ["i", "y"], "outputs": ["next", "sum"], "nodes": [
          {"name": "next", "op": "Add", "inputs": ["i", 1]},
          {"name": "count", "op": "AssignAdd", "inputs": ["trips", 1]},
          {"name": "soft", "op": "Softmax", "inputs": ["y"], "device": "cpu:1"},
          {"name": "early", "op": "Less", "inputs": ["i", 2]},
          {"name": "side", "op": "If", "inputs": ["early"], "attrs": {
            "then_branch": {"nodes": [{"name": "a", "op": "Tanh", "inputs": ["y"]}], "outputs": ["a"]},
            "else_branch": {"nodes": [{"name": "b", "op": "Transpose", "inputs": ["y"]}], "outputs": ["b"]}}},
          {"name": "total", "op": "ReduceSum", "inputs": ["side", [0]], "expensive": true},
          {"name": "sum", "op": "Sum", "inputs": ["soft", "total", "noise"]}]}}}],
    "outputs": ["loop:1", "trips"]})";
  Setup setup{.cores = GENERATE(1, 4)};
  setup.plan.level = GENERATE(0, 2);
  const int64_t at_start = allocations;
  Trial trial(json, setup);
  const std::vector<Tensor> inputs = {Tensor::filled(DType::float32, {256, 256}, 1),
                                      Tensor::filled(DType::float32, {256, 256}, 2)};
  const bool gives_inputs = GENERATE(false, true);
  // The request makes room for the list of inputs when it is first given one.
  if (gives_inputs) trial.session().run(std::span(inputs).first(1));
  const int64_t loaded = allocations;
  for (int step = gives_inputs ? 1 : 0; step < 3; ++step)
    trial.session().run(std::span(inputs).subspan(step % 2, gives_inputs ? 1 : 0));
  const int64_t stepped = allocations;
  CHECK(loaded > at_start);
  CHECK(stepped == loaded);
  CHECK(trial.step().at("trips").integer_at(0) == 20);
}

}  // namespace graphrun::testing
