// Pooling over windows and over regions.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "core/ir/shape_rules.h"
#include "tests/conformance/devices/cases.h"

namespace graphrun::testing {
namespace {

/// Only the CPU is also given row-major data.
void check_pool(const Pool& pool, const Tensor& x) {
  const Type type{x.dtype(), static_dims(x.shape())};
  const Shape result = result_types(pool, std::array{&type})[0].shape();
  check({pool, {{x, channels_last(x.shape())}}, {channels_last(result)}});
  if (!on_gpu()) check({pool, {x}});
}

TEST_CASE("Pooling along long lines of few channels matches the evaluator") {
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto stride = dice.pick<int64_t>({1, 1, 2, 3});
    const Pool pool{
        .kind = static_cast<Pool::Kind>(seed % 3),
        .size = {2, dice.between(1, 4)},
        .window = {{1, stride}, {1, dice.between(1, 2)}, {1, dice.between(0, 3)}, {0, dice.between(0, 3)}},
        .round_up = dice.flip()};
    const auto channels = dice.pick<int64_t>({1, 2, 3, 7});
    const Shape data = {1, channels, 2, 1100 / channels};
    const Tensor x = pool.kind == Pool::Kind::max ? dice.awkward(DType::float32, data)
                                                  : dice.whole(DType::float32, data, -99, 99);
    check_pool(pool, x);
  }
}

TEST_CASE("Pooling of any geometry matches the evaluator") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    Pool pool{.kind = static_cast<Pool::Kind>(seed % 3), .round_up = dice.flip()};
    Shape data = {dice.between(1, 2), dice.pick<int64_t>({1, 3, 16, 37, 64})};
    pool.window = random_window(data, pool.size, dice);
    Tensor x = pool.kind == Pool::Kind::max ? dice.awkward(mostly_float32(dice), data)
                                            : dice.whole(dice.dtype(real_types), data, -99, 99);
    if (on_gpu() && seed % 5 == 0) x = x.cast(dice.dtype(half_types));
    check_pool(pool, x);
  }
}

TEST_CASE("Pooling of more lines and images than the cache holds matches the evaluator") {
  Dice dice(1);
  for (const Shape& data :
       std::vector<Shape>{{1, 1, 70, 130}, {3, 47, 7, 9}, {1, 16, 12, 30}, {1, 35, 20, 24}, {3, 11, 5, 27}}) {
    for (const int64_t stride : {1, 2, 4}) {
      const Pool pool{
          static_cast<Pool::Kind>(dice.between(0, 2)), {5, 4}, {{stride, stride}, {1, 1}, {2, 2}, {2, 1}}};
      check_pool(pool, dice.whole(DType::float32, data, -99, 99));
    }
  }
}

TEST_CASE("Long windows that lie end to end, or nearly so, match the evaluator") {
  Dice dice(2);
  for (int trial = 0; trial < 24; ++trial) {
    const auto size = dice.pick<int64_t>({9, 20, 300});
    const Window window{
        {1, size - (trial % 4 == 0 ? 1 : 0)}, {1, 1}, {0, dice.between(0, 3)}, {1, dice.between(0, 3)}};
    const Pool pool{static_cast<Pool::Kind>(trial % 3), {2, size}, window, dice.flip()};
    const Shape data = {2, dice.pick<int64_t>({1, 3}), 3, dice.between(size, 5 * size)};
    check_pool(pool, pool.kind == Pool::Kind::max ? dice.awkward(mostly_float32(dice), data)
                                                  : dice.whole(dice.dtype(real_types), data, -99, 99));
  }
}

TEST_CASE("The average of the largest numbers does not overflow on the CPU") {
  if (on_gpu()) SKIP("a GPU sums a small window in float32");
  check_pool({Pool::Kind::average, {3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}},
             Tensor::filled(DType::float32, {1, 17, 5, 20}, 3e38));
}

Case regions_of(const RegionPool& pool, const Tensor& x, const Tensor& regions, const Tensor& images) {
  const Shape result = {images.count(), x.shape()[1], pool.rows, pool.columns};
  return {pool, {{x, channels_last(x.shape())}, regions, images}, {channels_last(result)}};
}

TEST_CASE("Regions inside the image, across its edges and far beyond it match the evaluator") {
  for (int seed = 0; seed < 36; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = dice.dtype(real_types);
    const RegionPool pool{static_cast<RegionPool::Kind>(seed % 3), dice.between(1, 3), dice.between(1, 3),
                          dice.pick<int64_t>({0, 0, 1, 3})};
    std::vector<double> regions = {-1e9, 0, 1e9, 1e9, 0, NAN, 2, 2, 1, 1, NAN, 2, 3, 3, 0, -1};
    for (int k = 0; k < 24; ++k)
      regions.push_back(static_cast<double>(dice.between(k % 4 < 2 ? -40 : 1, 70)) / 13);
    const Shape data = {2, dice.pick<int64_t>({1, 5, 16, 70}), dice.between(1, 9), dice.between(1, 9)};
    // The pixels have one sign, so no terms cancel, and a sample outside the image is the largest.
    Case test = regions_of(pool, dice.whole(dtype, data, -99, -1), Tensor::of({10, 4}, regions).cast(dtype),
                           dice.whole(DType::int64, {10}, -2, 1));
    test.relative = dtype == DType::float32 ? 2e-6 : 1e-14;
    check(test);
    test.inputs[0].strides = row_major_strides(data);
    if (!on_gpu()) check(test);
  }
}

TEST_CASE("A region's image that is out of range is named") {
  const Case test =
      regions_of({}, Tensor::filled(DType::float32, {2, 1, 3, 3}, 1),
                 Tensor::filled(DType::float32, {1, 4}, 1), Tensor::filled(DType::int64, {1}, 2));
  CHECK_THROWS_WITH(run(test), "index 2 is out of range for an axis of size 2");
}

}  // namespace
}  // namespace graphrun::testing
