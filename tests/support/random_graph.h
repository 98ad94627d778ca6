// Seeded random graphs, over all the types, with variables, control flow, replicas and pins.
//
// Before any sum or product, floats are cut to small whole numbers, so the order of the additions cannot
// matter. Functions that round differently from kernel to kernel lead only to outputs. So all but those
// outputs have one right value, and comparisons and casts may follow anything.
//
// From the environment: GRAPHRUN_TEST_SEEDS=FIRST-LAST sets the seeds that each property is tried on, and
// GRAPHRUN_TEST_GRAPHS names a folder in which each graph is saved, as SEED.json.
#pragma once

#include <catch2/generators/catch_generators.hpp>

#include "tests/support/sketch.h"

namespace graphrun::testing {

struct GraphTraits {
  bool exact_sums = true;
};

/// The first `usual` seeds, unless the environment names others.
Catch::Generators::GeneratorWrapper<uint64_t> seeds(uint64_t usual);

/// It is valid at any size of its dimension "batch". Its pins name cpu:0, cpu:1, gpu:0 and gpu:1.
Sketch random_graph(uint64_t seed, const GraphTraits& traits = {});

/// With NaN, infinities and the integers' extremes among them.
Tensors random_inputs(const Sketch& sketch, int64_t batch, uint64_t seed);

}  // namespace graphrun::testing
