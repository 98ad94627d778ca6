// The primitives that reach a device on their own.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>

#include "devices/cpu/compile.h"
#include "tests/conformance/devices/cases.h"

namespace graphrun::testing {
namespace {

const std::vector<Shape> row_shapes = {{1},        {3, 5},    {150, 2},  {70, 12},
                                       {2, 3, 16}, {300, 77}, {5, 1540}, {2, 50'001}};

/// The rounding of a difference of up to 16 passes through the exponential, and adds to its own error.
double row_tolerance(DType dtype) { return dtype == DType::float32 ? 2e-6 : 1e-12; }

TEST_CASE("Softmax matches the evaluator, on masked and infinite rows too") {
  Dice dice(1);
  const double inf = INFINITY;
  const Tensor special = Tensor::of<double>(
      {6, 3}, {-inf, -inf, -inf, 1, -inf, 2, 1, inf, 2, 1, NAN, 2, NAN, 1, 2, 3e4, 3e4, -3e38});
  for (const DType dtype : each_of(real_types)) {
    for (const bool logarithm : {false, true}) {
      Case test{.primitive = Softmax{logarithm}, .relative = row_tolerance(dtype)};
      if (logarithm) test.absolute = test.relative;
      for (const Shape& shape : row_shapes) {
        test.inputs = {dice.normal(dtype, shape, 1.5)};
        check(test);
      }
      test.inputs = {special.cast(dtype)};
      check(test);
    }
  }
}

TEST_CASE("Softmax keeps a NaN or an infinity to its own row, among many rows of any length") {
  Dice dice(13);
  for (const int64_t length : {13, 16, 17, 49, 128, 255, 256, 257}) {
    for (const DType dtype : each_of(real_types)) {
      Tensor x = dice.normal(DType::float64, {37, length}, 1.5);
      const std::span<double> values = x.mutable_values<double>();
      std::fill_n(&values[3 * length], length, -INFINITY);
      std::fill_n(&values[5 * length], length - 1, -INFINITY);
      for (int64_t k = 0; k < length; ++k) values[(7 * length) + k] -= 1000;
      values[(18 * length) - 1] = values[20 * length] = NAN;
      values[36 * length] = INFINITY;
      check({.primitive = Softmax{}, .inputs = {x.cast(dtype)}, .relative = row_tolerance(dtype)});
    }
  }
}

TEST_CASE("A GPU's Softmax and Normalize take halves, and round only their results") {
  if (!on_gpu()) SKIP("the CPU's halves are widened first");
  Dice dice(3);
  for (const DType half : each_of(half_types)) {
    // A result may round the other way, and a float32 error of the terms shows where they cancel.
    const auto check_closely = [](const Primitive& primitive, const std::vector<Argument>& inputs) {
      check({.primitive = primitive,
             .inputs = inputs,
             .absolute = is_any_of<Softmax>(primitive) ? 0 : 2e-6,
             .gpu_ulps = 1});
    };
    for (const Shape& shape : std::vector<Shape>{{3, 5}, {9, 768}, {2, 50'001}}) {
      const Tensor x = dice.normal(half, shape, 1.5);
      check_closely(Softmax{}, {x});
      check_closely(Normalize{1e-5},
                    {x, dice.normal(half, {shape.back()}), dice.normal(half, {shape.back()})});
      check_closely(Normalize{1e-5, false}, {x});
    }
    check_closely(Normalize{1e-12}, {Tensor::filled(half, {2, 768}, 60'000)});
    check_closely(Normalize{}, {dice.whole(half, {5, 64}, 200, 203)});
  }
}

TEST_CASE("Normalize matches the evaluator, however far the mean is from 0") {
  Dice dice(2);
  for (const DType dtype : each_of(real_types)) {
    const double tolerance = row_tolerance(dtype);
    for (const Shape& shape : row_shapes) {
      std::vector<Argument> inputs = {dice.normal(dtype, shape)};
      for (; inputs.size() <= 3; inputs.emplace_back(dice.normal(dtype, {shape.back()}))) {
        for (const bool centered : {false, true})
          check({Normalize{1e-5, centered}, inputs, {}, tolerance, tolerance});
      }
    }
    check({Normalize{}, {dice.whole(dtype, {5, 64}, 10'000, 10'003)}, {}, tolerance, tolerance});
  }
}

TEST_CASE("A GPU normalises rows that it computes, and takes the results through further steps") {
  if (!on_gpu()) SKIP("only GPUs have this kernel");
  const std::vector<Shape> shapes = {{1}, {2, 3, 5}, {3, 2, 24}, {9, 768}, {2, 1 << 14}};
  for (int seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const DType dtype = std::array{DType::float16, DType::float32, DType::float64}[seed % 3];
    Cluster before(shape);
    const int residual = before.load({dice.whole(dtype, shape, -9, 9), dice.strides(shape)});
    const int sum = before.apply(Function::add, {before.load(dice.whole(dtype, shape, -9, 9)), residual});
    const int rows = dtype == DType::float16 && dice.flip() ? before.cast(sum, DType::float32) : sum;
    Case test = before.results(dice.flip() ? std::vector{sum, rows} : std::vector{rows});
    NormalizeBlock block{{std::get<Fused>(test.primitive), 2}, {1e-5, dice.flip()}};
    if (seed % 4 != 0) {
      Cluster after(shape);
      const int normalized = after.cast(after.load(Tensor::filled(before.dtype(rows), shape, 0)), dtype);
      const int factor = after.load({dice.whole(dtype, shape, -2, 2), dice.strides(shape)});
      const Case last = after.results({after.apply(Function::mul, {factor, normalized})});
      block.after = {std::get<Fused>(last.primitive), 1};
      test.inputs.push_back(last.inputs[1]);
    }
    for (int64_t left = dice.between(0, 2); left > 0; --left)
      test.inputs.emplace_back(dice.normal(before.dtype(rows), {shape.back()}));
    test.primitive = block;
    // The factor may double the error.
    test.relative = test.absolute = 2 * row_tolerance(dtype == DType::float64 ? dtype : DType::float32);
    test.gpu_ulps = 1;
    check(test);
  }
}

TEST_CASE("Concat joins inputs of any layout, empty ones among them") {
  Dice dice(3);
  for (int trial = 0; trial < 60; ++trial) {
    const DType dtype = dice.dtype(all_types);
    const auto axis = static_cast<int>(dice.between(0, 2));
    Shape shape = dice.shape(3, 3000);
    Case test{Concat{axis}};
    int64_t total = 0;
    for (const int64_t size : {dice.between(0, 3), dice.between(1, 20), dice.between(0, 1)}) {
      total += shape[axis] = size;
      test.inputs.emplace_back(dice.whole(dtype, shape, 0, 99), dice.strides(shape));
    }
    shape[axis] = total;
    test.output_strides = {strides_in_order(shape, dice.order(3))};
    check(test);
  }
}

TEST_CASE("Concat takes more inputs than a GPU's kernel has room for") {
  Dice dice(8);
  Case test{Concat{1}};
  while (test.inputs.size() < 540)
    test.inputs.emplace_back(dice.whole(DType::int16, {2, dice.between(1, 2)}, 0, 9999));
  check(test);
}

TEST_CASE("Pad surrounds its data, even when there is none") {
  Dice dice(4);
  for (int trial = 0; trial < 60; ++trial) {
    const DType dtype = dice.dtype(all_types);
    Shape shape = dice.shape(trial % 4, 3000);
    Pad pad;
    for (int64_t& size : shape) {
      if (dice.between(0, 9) == 0) size = 0;
      pad.before.emplace_back(dice.between(size == 0 ? 1 : 0, 2));
      pad.after.emplace_back(dice.between(0, 2));
    }
    check({pad, {dice.whole(dtype, shape, 1, 99), dice.whole(dtype, {}, -1, 0)}});
  }
}

TEST_CASE("Scatter applies its updates in order, and names a row that is out of range") {
  Dice dice(5);
  const auto scatter = [&](std::optional<Combiner> combiner, DType dtype, const Tensor& rows) {
    const auto width = dice.pick<int64_t>({1, 70});
    return Case{Scatter{combiner},
                {dice.whole(dtype, {9, width}), rows, dice.whole(dtype, {rows.count(), width})}};
  };
  const Tensor rows = dice.whole(DType::int64, {20}, 0, 8);
  for (const DType dtype : each_of(all_types)) check(scatter({}, dtype, rows));
  for (const DType dtype : each_of(arithmetic_types)) {
    for (int combiner = 0; combiner < 4; ++combiner)
      check(scatter(static_cast<Combiner>(combiner), dtype, rows));
  }
  check(scatter({}, DType::float32, Tensor(DType::int64, {0})));
  CHECK_THROWS_WITH(run(scatter({}, DType::float32, Tensor::filled(DType::int64, {1}, 9))),
                    "index 9 is out of range for an axis of size 9");
}

TEST_CASE("Scatter keeps the order of few updates and of thousands, in place too") {
  Dice dice(9);
  for (const int64_t count : {1, 7, 4500}) {
    for (const auto combiner : {std::optional<Combiner>(), std::optional(Combiner::sum)}) {
      const int64_t rows = count / 3 + 2;
      // Sums of these round differently in another order.
      check(
          {.primitive = Scatter{combiner},
           .inputs = {dice.normal(DType::float64, {rows, 3}), dice.whole(DType::int64, {count}, 0, rows - 1),
                      dice.normal(DType::float64, {count, 3})},
           .in_place = count != 7,
           .gpu_kernel = count > 7 ? "sorted" : "scatter"});
    }
  }
}

TEST_CASE("Sort is stable over long rows, whether it keeps a few elements or all") {
  Dice dice(10);
  for (const auto& [shape, count] : std::vector<std::pair<Shape, int64_t>>{
           {{2, 2049}, 2049}, {{1, 10'500}, 10'500}, {{2, 9000}, 5}, {{1, 7000}, 3000}}) {
    const Tensor x = dice.awkward(dice.dtype(real_types | DType::int8), shape);
    check({.primitive = Sort{count, dice.flip()}, .inputs = {x}, .gpu_kernel = "merged"});
  }
}

TEST_CASE("Sort and ArgReduce pass over no candidate in a long row") {
  Dice dice(12);
  for (int trial = 0; trial < 40; ++trial) {
    CAPTURE(trial);
    const Shape shape = {2, dice.between(300, 900)};
    const int64_t spread = dice.flip() ? 3 : 999;
    Tensor x = dice.whole(DType::float32, shape, -spread, spread);
    if (dice.one_in(4)) std::ranges::sort(x.mutable_values<float>());
    if (dice.one_in(3))
      x.mutable_values<float>()[dice.between(0, x.count() - 1)] = std::numeric_limits<float>::quiet_NaN();
    check({Sort{dice.pick<int64_t>({1, 3, 50}), dice.flip()}, {x}});
    check({ArgReduce{dice.flip() ? Combiner::max : Combiner::min, 1, dice.flip()}, {x}});
  }
}

TEST_CASE("Sort takes the first of many ties, and still finds what beats them narrowly") {
  for (const DType dtype : {DType::float32, DType::uint8, DType::int64}) {
    for (const double tie : {0.0, 1.0, 255.0, double{INFINITY}, double{NAN}}) {
      Tensor x = Tensor::filled(DType::float64, {1, 3000}, tie);
      x.mutable_values<double>()[2500] =
          is_float(dtype) ? std::nextafter(static_cast<float>(tie), 999.0F) : 2;
      x.mutable_values<double>()[2900] = 0;
      for (const bool descending : {false, true}) check({Sort{3, descending}, {x.cast(dtype)}});
    }
  }
}

TEST_CASE("ArgReduce and Prefix take many small blocks of a few lines") {
  Dice dice(14);
  for (const Shape& shape : std::vector<Shape>{{150, 20, 3}, {70, 8, 15}, {130, 2, 2}, {40, 43, 3}}) {
    for (const bool flag : {false, true}) {
      check({ArgReduce{flag ? Combiner::max : Combiner::min, 1, dice.flip()},
             {dice.awkward(mostly_float32(dice), shape)}});
      check({Prefix{Combiner::sum, 1, dice.flip(), flag}, {dice.whole(DType::float32, shape)}});
    }
  }
}

TEST_CASE("ArgReduce and Prefix carry their totals along a few long lines") {
  Dice dice(11);
  for (const Shape& shape : std::vector<Shape>{{2, 70'001, 1}, {1, 20'000, 3}, {1, 2100, 40}}) {
    for (const bool flag : {false, true}) {
      const Tensor x = dice.whole(flag ? DType::float32 : DType::int16, shape, -99, 99);
      check({.primitive = ArgReduce{Combiner::max, 1, flag}, .inputs = {x}, .gpu_kernel = "in chunks"});
      check({.primitive = Prefix{Combiner::sum, 1, dice.flip(), flag},
             .inputs = {x},
             .gpu_kernel = "in chunks"});
    }
  }
}

TEST_CASE("ArgReduce, Prefix and Sort match the evaluator, with ties and NaN") {
  Dice dice(6);
  for (int trial = 0; trial < 100; ++trial) {
    const Shape shape = dice.shape(3, 5000);
    const auto axis = static_cast<int>(dice.between(0, 2));
    const DType ordered = dice.dtype(arithmetic_types | DType::boolean);
    const Tensor x = dice.flip() ? dice.awkward(ordered, shape) : dice.whole(ordered, shape);
    check({ArgReduce{dice.flip() ? Combiner::max : Combiner::min, axis, dice.flip()}, {x}});
    check({Sort{dice.between(1, shape.back()), dice.flip()}, {x}});
    check({Prefix{dice.flip() ? Combiner::sum : Combiner::product, axis, dice.flip(), dice.flip()},
           {dice.whole(dice.dtype(arithmetic_types), shape)}});
  }
}

TEST_CASE("Determinants match the evaluator, and their pivots' product does not overflow on the way") {
  Dice dice(15);
  for (const int64_t n : {0, 1, 2, 3, 16, 17, 41}) {
    for (const DType dtype : each_of(real_types)) {
      // The diagonal outweighs the rest, so rounding moves the result little. Its rows are then rotated.
      const int64_t count = n <= 3 ? 300 : 5;
      Tensor x = dice.normal(DType::float64, {count, n, n}, 0.02);
      const std::span<double> values = x.mutable_values<double>();
      for (int64_t row = 0; row < count * n; ++row) values[(row * n) + ((row + (row / n)) % n)] += 1;
      if (n > 1) {
        std::copy_n(&values[0], n, &values[n]);
        values[(2 * n * n) - 1] = NAN;
      }
      check({.primitive = Determinant{},
             .inputs = {x.cast(dtype)},
             .relative = dtype == DType::float32 ? 1e-5 : 1e-13});
    }
  }
  const Tensor swapped = Tensor::of<float>({3, 3}, {0, 0x1p100F, 0, 0x1p100F, 5, 0, 1, 2, 0x1p-120F});
  CHECK(run({Determinant{}, {swapped}})[0].values<float>()[0] == -0x1p80F);
}

TEST_CASE("Random gives the same numbers however it is divided") {
  for (const Distribution distribution : {Distribution::uniform, Distribution::normal}) {
    check({.primitive = Random{distribution, 0x9876'5432'1234'5678, {3, 2501}},
           .inputs = {Tensor::filled(DType::uint64, {}, 0x5'0000'0005)}});
  }
}

TEST_CASE("Delay passes its input on, and a cancelled one does not wait") {
  Serial serial;
  Cancellation cancellation;
  cancellation.request();
  for (const bool busy : {false, true}) {
    check({Delay{10, busy}, {Dice(7).awkward(DType::float16, {9})}});
    const Primitive day = Delay{86'400e6, busy};
    const Operand byte{DType::uint8};
    std::array bytes = {std::byte{1}, std::byte{0}};
    const std::array buffers = {&bytes[0], &bytes[1]};
    cpu::WeightStore weights;
    cpu::compile({day, {byte}, {byte}}, {serial, weights})
        ->run(buffers.data(), {serial, nullptr, cancellation});
    CHECK(bytes[1] == bytes[0]);
  }
}

}  // namespace
}  // namespace graphrun::testing
