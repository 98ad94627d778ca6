// Clusters without a head: layouts, indexing and reductions.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "core/ir/node_error.h"
#include "tests/conformance/devices/cases.h"

namespace graphrun::testing {
namespace {

using enum Function;

/// Adds a step that is exact on every device, so that chains of them are too.
void add_random_step(Cluster& cluster, const Shape& shape, Dice& dice) {
  const auto earlier = [&] { return static_cast<int>(dice.between(0, std::ssize(cluster.fused.steps) - 1)); };
  const auto operand = [&](DType dtype) {
    if (dice.flip()) return cluster.cast(earlier(), dtype);
    const Shape own = dice.between(0, 5) == 0 ? Shape(shape.rbegin(), shape.rend()) : shape;
    return cluster.load({dice.whole(dtype, own, -50, 50), dice.strides(own)});
  };
  const int x = earlier();
  const DType dtype = cluster.dtype(x);
  const int64_t kind = dice.between(0, 15);
  if (kind == 0) {
    cluster.add(Step::Kind::position, DType::int64);
  } else if (kind == 1) {
    const Argument indices(dice.whole(dice.dtype(index_types), shape, -9, 8), dice.strides(shape));
    cluster.lookup(dice.whole(dice.dtype(all_types), {9}), cluster.load(indices));
  } else if (kind == 2) {
    cluster.apply(select, {operand(DType::boolean), x, operand(dtype)});
  } else {
    const Function function =
        dtype == DType::boolean ? bit_xor : dice.pick<Function>({add, sub, mul, max, less});
    cluster.apply(function, dice.flip() ? std::vector{x, operand(dtype)} : std::vector{operand(dtype), x});
  }
}

void require_failure(const Case& test, int step, const std::string& message) {
  for (const int threads : {1, 3}) {
    try {
      run(test, threads);
      FAIL("no error");
    } catch (const NodeError& error) {
      CHECK(error.origin() == OriginId(step));
      CHECK(error.what() == message);
    }
  }
}

Case reduction(Argument x, const Reduce& how) {
  Cluster cluster(x.value.shape());
  cluster.fused.tail = how;
  return cluster.results({cluster.load(std::move(x))});
}

TEST_CASE("Random clusters over random layouts match the evaluator") {
  for (int seed = 0; seed < 250; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Shape shape = dice.shape(static_cast<int>(dice.between(0, 4)), seed % 10 == 0 ? 40'000 : 4000);
    Cluster cluster(shape);
    cluster.load({dice.whole(dice.dtype(all_types), shape, -50, 50), dice.strides(shape)});
    for (int64_t steps = dice.between(0, 6); steps > 0; --steps) add_random_step(cluster, shape, dice);
    std::vector results = {static_cast<int>(cluster.fused.steps.size()) - 1};
    while (dice.between(0, 2) == 0) results.push_back(static_cast<int>(dice.between(0, results[0])));
    Case test = cluster.results(results);
    while (test.output_strides.size() < results.size() && dice.flip()) {
      test.output_strides.push_back(strides_in_order(shape, dice.order(shape.size())));
    }
    check(test);
  }
}

TEST_CASE("Chains of float32 arithmetic round at every step, over long rows that repeat or lie apart") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int64_t row = dice.pick<int64_t>({49, 300, 2100});
    const Shape shape = {dice.between(1, 9), 2, row};
    Cluster cluster(shape);
    const bool bytes = seed % 4 == 0;
    int value = cluster.load(dice.awkward(bytes ? DType::uint8 : DType::float32, shape));
    if (bytes) value = cluster.cast(value, DType::float32);
    std::vector<int> results;
    for (int k = 0; k < 4; ++k) {
      const auto strides = dice.pick<Strides>(
          {{0, 0, 0}, {2, 1, 0}, {0, 1, 0}, {0, 0, 1}, {2 * row, -row, 1}, row_major_strides(shape)});
      const int other = cluster.load({dice.normal(DType::float32, shape), strides});
      const Function function =
          bytes && k < 2 ? std::array{sub, mul}[k] : dice.pick<Function>({add, sub, mul, div, max, min});
      value = cluster.apply(function, dice.one_in(3) ? std::vector{other, value} : std::vector{value, other});
      if (k == 3 || dice.one_in(5)) results.push_back(value);
    }
    Case test = cluster.results(results);
    test.in_place = !bytes && results.size() == 1;
    check(test);
  }
}

TEST_CASE("A selection by a comparison takes any of the compared values, NaNs and zeros included") {
  Dice dice(3);
  for (const Function comparison : {less, less_equal, equal}) {
    for (int choices = 0; choices < 16; ++choices) {
      CAPTURE(choices);
      Cluster cluster({667});
      std::array<int, 4> values{};
      for (int& value : values)
        value = cluster.load({dice.awkward(DType::float32, {667}), {dice.one_in(4) ? 0 : 1}});
      const int holds = cluster.apply(comparison, {values[0], values[1]});
      check(cluster.results({cluster.apply(select, {holds, values[choices / 4], values[choices % 4]})}));
    }
  }
}

TEST_CASE("Copies that interleave, skip, repeat or reverse a few elements keep every one") {
  Dice dice(15);
  for (int trial = 0; trial < 80; ++trial) {
    const int64_t few = dice.between(2, 5);
    const auto many = dice.pick<int64_t>({15, 64, 65, 200});
    const auto [shape, strides] =
        dice.pick<std::pair<Shape, Strides>>({{{3, few, many}, {few * many, 1, few}},
                                              {{3, many, few}, {few * many, 1, many}},
                                              {{3, many, few}, {many, 1, 0}},
                                              {{many, few, 2}, {2, 0, 1}},
                                              {{3, many}, {(few * many) + 1, few}},
                                              {{many, 2}, {2, -1}},
                                              {{few, many}, {many, -1}}});
    Cluster cluster(shape);
    const auto dtype = dice.pick<DType>({DType::uint8, DType::int16, DType::int32, DType::int64});
    check(cluster.results({cluster.load({dice.whole(dtype, shape, 0, 9999), strides})}));
  }
}

TEST_CASE("Copies that repeat an element or a short row, or transpose narrow elements, keep every one") {
  Dice dice(16);
  for (const DType dtype : {DType::uint8, DType::int16, DType::int32, DType::int64}) {
    for (const auto& [shape, strides] : std::vector<std::pair<Shape, Strides>>{{{2, 5}, {1, 0}},
                                                                               {{4, 9}, {1, 0}},
                                                                               {{90, 17}, {2, 0}},
                                                                               {{31, 49}, {1, 0}},
                                                                               {{9, 131}, {1, 0}},
                                                                               {{139, 3}, {0, 1}},
                                                                               {{2, 301, 7}, {7, 0, 1}},
                                                                               {{19, 133}, {1, 19}},
                                                                               {{70, 40}, {1, 70}}}) {
      Cluster cluster(shape);
      check(cluster.results({cluster.load({dice.whole(dtype, shape, 0, 9999), strides})}));
    }
  }
}

TEST_CASE("A copy between any two layouts keeps every element") {
  for (int seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    const Shape shape = dice.shape(static_cast<int>(dice.between(2, 4)), seed % 10 == 0 ? 100'000 : 6000);
    const Shape other = seed % 4 == 0 ? Shape(shape.rbegin(), shape.rend()) : shape;
    Cluster cluster(shape);
    const DType dtype = dice.flip() ? DType::int32 : dice.dtype(all_types);
    Case test = cluster.results({cluster.load({dice.whole(dtype, other, 0, 9999), dice.strides(other)})});
    test.output_strides = {strides_in_order(shape, dice.order(shape.size()))};
    check(test);
  }
}

TEST_CASE("Transposed operands meet plain ones, in tiles that the edges cut short") {
  Dice dice(9);
  const Shape shape = {2, 70, 3, 45};
  Cluster cluster(shape);
  int sum = cluster.load(dice.whole(DType::float64, shape, -99, 99));
  for (int k = 0; k < 6; ++k) {
    const Axes order = k == 1 ? Axes{3, 2, 1, 0} : channels_last_order(4);
    sum = cluster.apply(
        add,
        {sum, cluster.load({dice.whole(DType::float64, shape, -99, 99), strides_in_order(shape, order)})});
  }
  Case test = cluster.results({sum});
  test.in_place = true;
  test.gpu_kernel = "through tiles";
  check(test);
}

TEST_CASE("Elements that a vector leaves over are not lost") {
  Dice dice(10);
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    const int64_t width = 16 / size_of(dtype);
    for (const int64_t count : {width, width + 1, 257 * width - 1}) {
      Case test = one_function(add, {dice.whole(dtype, {count}, 0, 99), dice.whole(dtype, {count}, 0, 99)});
      test.gpu_kernel = "packs of " + std::to_string(width);
      check(test);
    }
  }
}

TEST_CASE("A result may replace its input") {
  Dice dice(4);
  const Shape shape = {3, 16, 9, 11};
  for (const Strides& strides : {row_major_strides(shape), channels_last(shape)}) {
    Cluster cluster(shape);
    const int x = cluster.load({dice.whole(DType::int32, shape, -99, 99), strides});
    const int bias = cluster.load({dice.whole(DType::int32, shape, 1, 9), {0, 1, 0, 0}});
    const int sum = cluster.apply(add, {cluster.apply(div, {x, bias}), x});
    Case test = cluster.results({cluster.lookup(dice.normal(DType::float32, {200}), sum)});
    test.output_strides = {strides};
    test.in_place = true;
    check(test);
  }
}

TEST_CASE("Lookups and gathers take tables of any size, and indices from either end") {
  Dice dice(5);
  for (const int64_t size : {1, 31, 64, 65, 255, 256, 257, 5000}) {
    for (const DType index : each_of(index_types)) {
      Cluster cluster({1111});
      const int indices = cluster.load(dice.whole(index, {1111}, -size, size - 1));
      check(cluster.results({cluster.lookup(dice.normal(DType::float32, {size}), indices)}));
    }
  }
  // Indices that rise or fall slowly are looked up by permuting, right up to the table's ends.
  for (const int64_t size : {32, 33, 700}) {
    Tensor indices = dice.whole(DType::int64, {1111}, dice.flip() ? 0 : -2, size - 1);
    std::ranges::sort(indices.mutable_values<int64_t>());
    for (const int64_t step : {1, -1}) {
      Cluster cluster({1111});
      check(cluster.results(
          {cluster.lookup(dice.normal(DType::float32, {size}), cluster.load({indices, {step}}))}));
    }
  }
  for (int trial = 0; trial < 60; ++trial) {
    const Tensor data = dice.whole(dice.dtype(all_types), dice.shape(3, 3000), 0, 99);
    const auto axis = static_cast<int>(dice.between(0, 2));
    Shape shape = data.shape();
    const int64_t bound = std::exchange(shape[axis], dice.between(1, 40));
    Cluster cluster(shape);
    const std::array args = {
        cluster.input(data),
        cluster.input(dice.whole(dice.dtype(index_types), {shape[axis]}, -bound, bound - 1)), axis};
    Case test = cluster.results({cluster.add(Step::Kind::gather, data.dtype(), args)});
    if (dice.flip()) test.output_strides = {strides_in_order(shape, dice.order(3))};
    check(test);
  }
}

TEST_CASE("Gathers take short rows of any width, and a few rows from each of many blocks") {
  Dice dice(17);
  for (const int64_t width : {1, 2, 3, 5, 12, 16, 33, 70}) {
    for (const auto& [blocks, count] : {std::pair{1, 700}, std::pair{250, 3}}) {
      const Tensor data = dice.whole(dice.flip() ? DType::uint8 : DType::int32, {blocks, 9, width}, 0, 255);
      Cluster cluster({blocks, count, width});
      const std::array args = {cluster.input(data),
                               cluster.input(dice.whole(dice.dtype(index_types), {count}, -9, 8)), 1};
      check(cluster.results({cluster.add(Step::Kind::gather, data.dtype(), args)}));
    }
  }
}

TEST_CASE("A failing step is blamed, with the index and the bound") {
  const Shape shape = {50'000};
  for (const int32_t bad : {200, -201, INT32_MIN}) {
    Tensor values = Tensor::filled(DType::int32, shape, 1);
    values.mutable_values<int32_t>()[33'333] = bad;
    const std::string message = "index " + std::to_string(bad) + " is out of range for an axis of size 200";
    Cluster looked(shape);
    Case test =
        looked.results({looked.lookup(Tensor::filled(DType::float32, {200}, 0), looked.load(values))});
    test.in_place = true;
    require_failure(test, 1, message);
    require_failure(one_function(wrap_index, {values, Tensor::filled(DType::int32, shape, 200)}), 2, message);
    Cluster gathered({shape[0], 2});
    gathered.inputs = {Tensor::filled(DType::int8, {200, 2}, 0), values};
    require_failure(gathered.results({gathered.add(Step::Kind::gather, DType::int8, {0, 1, 0})}), 0, message);
  }
  const Tensor digits = Dice(6).whole(DType::uint8, shape, 0, 9);
  for (const Function function : {div, mod, rem}) {
    require_failure(one_function(function, {digits, digits}), 2, "division by zero");
  }
}

TEST_CASE("Reductions of any proportions, type and layout match the evaluator") {
  Dice dice(7);
  for (const Shape& shape : std::vector<Shape>{{3000, 3, 1},
                                               {70, 384, 1},
                                               {1, 100'003, 1},
                                               {3, 40'000, 1},
                                               {1, 30'000, 3},
                                               {2, 700, 100},
                                               {1, 40, 2500},
                                               {5, 0, 7},
                                               {40, 1, 9}}) {
    check(reduction(dice.whole(DType::float32, shape), {Combiner::sum, 1, 2}));
    check(reduction(dice.whole(DType::int8, shape, -128, 100), {Combiner::max, 1, 2}));
  }
  for (int trial = 0; trial < 250; ++trial) {
    const auto combiner = static_cast<Combiner>(trial % 4);
    const bool orders = combiner == Combiner::max || combiner == Combiner::min;
    const DType dtype = dice.dtype(orders ? arithmetic_types | DType::boolean : arithmetic_types);
    const Shape shape = dice.shape(4, 5000);
    const auto first = static_cast<int>(dice.between(0, 3));
    const int64_t size = combiner == Combiner::product && is_float(dtype) ? 1 : 50;
    const Tensor x =
        orders && dice.flip() ? dice.awkward(dtype, shape) : dice.whole(dtype, shape, -size, size);
    check(reduction({x, dice.flip() ? channels_last(shape) : dice.strides(shape)},
                    {combiner, first, static_cast<int>(dice.between(first, 4))}));
  }
}

TEST_CASE("A row whose extreme is a zero gives that zero's sign") {
  for (const float zero : {0.0F, -0.0F}) {
    for (const Combiner combiner : {Combiner::max, Combiner::min}) {
      Tensor x = Tensor::filled(DType::float32, {1, 83}, combiner == Combiner::max ? -1 : 1);
      x.mutable_values<float>()[4] = x.mutable_values<float>()[82] = zero;
      const float extreme = run(reduction(x, {combiner, 1, 2}))[0].values<float>()[0];
      CHECK((extreme == 0 && std::signbit(extreme) == std::signbit(zero)));
    }
  }
}

TEST_CASE("Each way in which a GPU's threads share a reduction gives the same sums and means") {
  Dice dice(11);
  for (const auto& [shape, kernel] :
       std::vector<std::pair<Shape, std::string>>{{{700, 4, 1}, "rows, 1 to a line"},
                                                  {{37, 100, 1}, "rows, 8 to a line"},
                                                  {{9, 1000, 1}, "rows, 64 to a line"},
                                                  {{3, 70'000, 1}, "rows, 256 to a line, in chunks"},
                                                  {{3, 2, 1000}, "columns, 1 to a line"},
                                                  {{5, 16, 8}, "columns, 4 to a line"},
                                                  {{2, 90, 200}, "columns, 8 to a line"},
                                                  {{1, 9000, 12}, "columns, 64 to a line, in chunks"}}) {
    for (const bool mean : {false, true}) {
      Case test = reduction(dice.whole(DType::float32, shape), {Combiner::sum, 1, 2, mean});
      test.gpu_kernel = kernel;
      check(test);
    }
  }
}

TEST_CASE("A cluster may store results while it reduces another") {
  Dice dice(8);
  for (const Shape& shape : std::vector<Shape>{{2, 48, 7, 7}, {3, 5, 50, 30}, {2, 1100, 2, 3}}) {
    for (const Reduce& tail : {Reduce{Combiner::sum, 2, 4}, Reduce{Combiner::min, 0, 2}}) {
      Cluster cluster(shape);
      cluster.fused.tail = tail;
      const int x = cluster.load({dice.whole(DType::float32, shape), channels_last(shape)});
      const int shifted =
          cluster.apply(sub, {x, cluster.load({dice.whole(DType::float32, shape), {0, 1, 0, 0}})});
      check(cluster.results({shifted, cluster.apply(mul, {shifted, shifted})}));
    }
  }
}

TEST_CASE("The sum of 2^25 float32 ones is exact at any thread count") {
  const Case test = reduction(Tensor::filled(DType::float32, {1 << 25}, 1), {Combiner::sum, 0, 1});
  for (const int threads : {1, 2, 5}) CHECK(run(test, threads)[0].double_at(0) == 33'554'432);
}

}  // namespace
}  // namespace graphrun::testing
