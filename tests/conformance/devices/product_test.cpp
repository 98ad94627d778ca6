// Clusters with a MatMul or a Conv at their head, and pooling.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "core/ir/shape_rules.h"
#include "tests/conformance/devices/head_cases.h"

namespace graphrun::testing {
namespace {

using enum Function;

/// Follows the head with exact steps, of the kinds that a library may absorb and of others.
Case with_random_steps(Cluster cluster, Dice& dice) {
  const Shape shape = sizes(cluster.fused.space);
  const DType dtype = cluster.dtype(0);
  int value = 0;
  for (int64_t steps = dice.between(0, 4); steps > 0; --steps) {
    const Function function = dice.pick<Function>({add, add, add, sub, mul, div, max});
    const Strides strides =
        dice.pick<Strides>({per_channel(cluster), per_channel(cluster), Strides(shape.size()),
                            result_strides(cluster), dice.strides(shape)});
    const bool reuses = function != div && dice.between(0, 7) == 0;
    const int other = reuses ? 0 : cluster.load({dice.whole(dtype, shape, 1, 7), strides});
    value = cluster.apply(
        function, function == div || dice.flip() ? std::vector{value, other} : std::vector{other, value});
  }
  if (dice.between(0, 5) == 0) value = cluster.cast(value, dice.dtype(all_types));
  return finished(cluster, dice.between(0, 5) == 0 ? std::vector{value, 0} : std::vector{value});
}

TEST_CASE("Matrix products of any shape and layout match the evaluator, with the steps after them",
          "[products]") {
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = mostly_float32(dice);
    const auto m = dice.pick<int64_t>({1, 2, 7, 13, 53});
    const auto n = dice.pick<int64_t>({1, 5, 16, 48, 100, 192, 257});
    const auto k = dice.pick<int64_t>({0, 1, 3, 48, 130, 300});
    Shape a = dice.shape(static_cast<int>(dice.between(0, 2)), 6);
    Shape b = dice.flip() ? a : Shape();
    a.insert(a.end(), {m, k});
    b.insert(b.end(), {k, n});
    const Argument left = factor(dtype, a, dice);
    check(with_random_steps(headed(MatMul{}, left, factor(dtype, b, dice)), dice));
  }
}

TEST_CASE("Convolutions of any geometry match the evaluator, with the steps after them", "[products]") {
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = mostly_float32(dice);
    const auto groups = dice.pick<int64_t>({1, 1, 1, 2, 19});
    const int64_t depth = groups > 2 ? 1 : dice.pick<int64_t>({0, 1, 3, 3, 16, 16, 21});
    Shape data = {dice.between(1, 2), groups * depth};
    Shape size;
    const Conv conv{random_window(data, size, dice), groups};
    Shape kernel = {groups * (groups > 2 ? dice.between(1, 2) : dice.pick<int64_t>({1, 5, 16, 35})), depth};
    kernel.insert(kernel.end(), size.begin(), size.end());
    Argument w = dice.whole(dtype, kernel);
    w.constant = dice.flip();
    if (w.constant && dice.flip()) w.strides = dice.strides(kernel);
    check(with_random_steps(headed(conv, image(dice.whole(dtype, data)), w), dice));
  }
}

TEST_CASE("Depthwise convolutions along long rows match the evaluator, with few channels too", "[products]") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto channels = dice.pick<int64_t>({1, 2, 3, 8, 19, 80});
    const auto taps = dice.pick<int64_t>({3, 3, 4, 5, 7});
    const auto stride = dice.pick<int64_t>({1, 1, 2});
    const Window window{
        {1, stride}, {1, dice.pick<int64_t>({1, 1, 2})}, {1, dice.between(0, 4)}, {0, dice.between(0, 4)}};
    const Argument x =
        image(dice.whole(DType::float32, {1, channels, 2, dice.between(13, channels <= 3 ? 200 : 40)}));
    const Argument w = weights(dice.whole(DType::float32, {channels, 1, 2, taps}));
    check(with_random_steps(headed(Conv{window, channels}, x, w), dice));
  }
}

TEST_CASE("Products and convolutions of a few columns match the evaluator", "[products]") {
  Dice dice(12);
  for (int64_t columns = 1; columns <= 8; ++columns) {
    for (const int64_t depth : {67, 1100}) {
      const Argument right = factor(DType::float32, {depth, columns}, dice);
      check(with_random_steps(headed(MatMul{}, dice.whole(DType::float32, {2, 11, depth}), right), dice));
    }
    const Argument w = weights(dice.whole(DType::float32, {columns, 21, 3, 3}));
    const Argument x = image(dice.whole(DType::float32, {2, 21, 5, 6}));
    check(with_random_steps(headed(Conv{square_window(1, 1, dice)}, x, w), dice));
  }
}

TEST_CASE("Products of a few terms match the evaluator, with many rows or many columns", "[products]") {
  Dice dice(14);
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t depth = dice.between(1, 4);
    const int64_t few = dice.between(1, 4);
    const int64_t many = dice.pick<int64_t>({24, 277, 1040});
    const Argument left = factor(DType::float32, {trial % 3 == 0 ? few : many, depth}, dice);
    const Argument right = factor(DType::float32, {depth, trial % 3 == 0 ? many : few}, dice);
    check(with_random_steps(headed(MatMul{}, left, right), dice));
  }
  check(finished(
      headed(MatMul{}, dice.whole(DType::float32, {2, 3, 3}), dice.whole(DType::float32, {2, 3, 4112})),
      {0}));
  check(finished(headed(MatMul{}, dice.whole(DType::float32, {24, 4}), dice.whole(DType::float32, {4, 4})),
                 {0}));
  for (const int64_t depth : {1, 4}) {
    const Argument left = factor(DType::float32, {53, depth}, dice);
    check(with_random_steps(headed(MatMul{}, left, weights(dice.whole(DType::float32, {depth, 192}))), dice));
  }
  const Argument colours = weights(dice.whole(DType::float32, {3, 3, 1, 1}));
  const Conv pointwise{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  check(
      with_random_steps(headed(pointwise, image(dice.whole(DType::float32, {2, 3, 9, 17})), colours), dice));
}

TEST_CASE("Narrow groups of any geometry match the evaluator, and keep a NaN to its group", "[products]") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto depth = dice.pick<int64_t>({2, 4, 4, 8, 16});
    const auto groups = dice.pick<int64_t>({2, 5, 35});
    Shape data = {dice.between(1, 2), groups * depth};
    Shape size;
    const Conv conv{random_window(data, size, dice), groups};
    Shape kernel = {groups * depth, depth};
    kernel.insert(kernel.end(), size.begin(), size.end());
    Argument w = weights(dice.whole(DType::float32, kernel));
    if (dice.flip()) w.strides = dice.strides(kernel);
    Tensor x = dice.whole(DType::float32, data);
    if (on_gpu() || dice.flip()) {
      check(with_random_steps(headed(conv, image(x), w), dice));
    } else {
      x.mutable_values<float>()[dice.between(0, x.count() - 1)] = NAN;
      check(finished(headed(conv, image(x), w), {0}));
    }
  }
}

TEST_CASE("A GPU multiplies half factors, and sums in float32", "[products]") {
  if (!on_gpu()) SKIP("the CPU's factors are widened first");
  Dice dice(5);
  // The sums have more bits than either half holds.
  const auto wide = [&](DType dtype, const Shape& shape) { return dice.whole(dtype, shape, -120, 120); };
  for (const DType dtype : each_of(half_types)) {
    const Conv plain{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
    const Conv depthwise{plain.window, 8};
    for (Cluster cluster :
         {headed(MatMul{}, wide(dtype, {70, 64}), weights(wide(dtype, {64, 72}))),
          headed(MatMul{}, factor(dtype, {3, 7, 13}, dice), wide(dtype, {3, 13, 5})),
          headed(plain, image(wide(dtype, {2, 8, 6, 7})), weights(wide(dtype, {16, 8, 3, 3}))),
          headed(depthwise, image(wide(dtype, {2, 8, 6, 7})), wide(dtype, {8, 1, 3, 3}))}) {
      check(with_random_steps(cluster, dice));
      check(finished(cluster, {cluster.cast(0, dtype)}));
    }
  }
}

TEST_CASE("A GPU's pipelined kernel matches the evaluator in every tiling, on long sums and ragged edges") {
  if (!on_gpu()) SKIP("only GPUs have this kernel");
  for (int seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto dtype = dice.pick<DType>({DType::float16, DType::float16, DType::bfloat16, DType::float32});
    const auto matrix = [&](int64_t rows, int64_t columns) -> Argument {
      return {dice.whole(dtype, {rows, columns}), dice.flip() ? Strides{columns, 1} : Strides{1, rows},
              dice.flip()};
    };
    const auto product = [&] {
      const auto k = dice.pick<int64_t>({72, 256, 1160});
      const Argument left = matrix(dice.pick<int64_t>({1, 40, 136}), k);
      return headed(MatMul{}, left, matrix(k, dice.pick<int64_t>({24, 96, 136})));
    };
    const auto convolution = [&] {
      const int64_t stride = dice.between(1, 2);
      const int64_t groups = dice.between(1, 2);
      const auto layers = dice.pick<int64_t>({3, 8, 64});
      const Argument data = image(dice.whole(dtype, {2, groups * layers, 7, 9}));
      return headed(Conv{{{stride, stride}, {1, 1}, {1, 1}, {1, 0}}, groups}, data,
                    weights(dice.whole(dtype, {groups * 40, layers, 3, 3})));
    };
    Cluster cluster = seed % 2 == 0 ? product() : convolution();
    Case test = dice.flip() ? with_random_steps(cluster, dice) : finished(cluster, {cluster.cast(0, dtype)});
    test.gpu_kernel = is_half(dtype) ? "tensor cores" : "pipelined";
    check(test);
  }
}

TEST_CASE("A window may stride further than 32 bits can count", "[products]") {
  Dice dice(6);
  constexpr int64_t far = int64_t{1} << 33;
  const Window window{{far}, {1}, {far}, {far}};
  const Argument x = image(dice.whole(DType::float64, {2, 3, 5}));
  check({Pool{Pool::Kind::max, {2}, window}, {x}, {channels_last({2, 3, 3})}});
  for (const int64_t filters : {2, 9})
    check(finished(headed(Conv{window}, x, dice.whole(DType::float64, {filters, 3, 2})), {0}));
}

TEST_CASE("Products keep every bit of float32's precision", "[products]") {
  Dice dice(1);
  const auto fine = [&](const Shape& shape) { return dice.whole(DType::float32, shape, 1 << 15, 1 << 16); };
  const auto signs = [&](const Shape& shape) { return weights(dice.whole(DType::float32, shape, -1, 1)); };
  check(finished(headed(MatMul{}, fine({64, 256}), signs({256, 256})), {0}));
  check(finished(
      headed(Conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, image(fine({1, 16, 14, 14})), signs({32, 16, 3, 3})),
      {0}));
}

TEST_CASE("Activations fused with a product treat NaN and infinities as they do alone", "[products]") {
  Dice dice(2);
  const Conv pointwise{{{1}, {1}, {0}, {0}}};
  const Cluster product = headed(MatMul{}, dice.whole(DType::float32, {9, 200}, 0, 0),
                                 weights(dice.whole(DType::float32, {200, 200})));
  const Cluster conv = headed(pointwise, image(dice.whole(DType::float32, {1, 16, 9}, 0, 0)),
                              weights(dice.whole(DType::float32, {200, 16, 1})));
  const std::vector<float> special = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, -1, 7, 0.5};
  for (const Cluster& head : {product, conv}) {
    const Shape shape = sizes(head.fused.space);
    Tensor bias(DType::float32, shape);
    for (float& value : bias.mutable_values<float>()) value = dice.pick(special);
    for (const Function function : {relu, max, min, gelu, gelu_tanh, tanh, sigmoid, silu, hard_swish}) {
      INFO(info(function).name);
      Cluster cluster = head;
      std::vector args = {cluster.apply(add, {0, cluster.load({bias, per_channel(cluster)})})};
      if (info(function).arity == 2)
        args.push_back(cluster.load({Tensor::filled(DType::float32, shape, 6), Strides(shape.size())}));
      Case test = finished(cluster, {cluster.apply(function, args)});
      test.relative = 1e-6;
      check(test);
    }
  }
}

TEST_CASE("NaN and infinities pass through products and convolutions", "[products]") {
  Dice dice(8);
  for (const DType dtype : each_of(on_gpu() ? float_types : real_types)) {
    for (const int64_t channels : {8, 64}) {
      const auto spoiled = [&](const Shape& shape) {
        Tensor values = dice.whole(DType::float32, shape, -3, 3);
        for (const float special : {NAN, INFINITY, -INFINITY})
          values.mutable_values<float>()[dice.between(0, values.count() - 1)] = special;
        return values.cast(dtype);
      };
      const auto factor_of = [&](const Shape& shape) { return weights(dice.whole(dtype, shape, 1, 3)); };
      const Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
      for (Cluster cluster :
           {headed(MatMul{}, spoiled({40, channels}), factor_of({channels, 16})),
            headed(conv, image(spoiled({2, channels, 6, 7})), factor_of({16, channels, 3, 3}))}) {
        check(finished(cluster, {0}));
        Cluster rounded = cluster;
        check(finished(rounded, {rounded.cast(0, dtype)}));
        const Tensor ones = Tensor::filled(cluster.dtype(0), sizes(cluster.fused.space), 1);
        check(finished(cluster, {cluster.apply(add, {0, cluster.load({ones, per_channel(cluster)})})}));
      }
    }
  }
}

TEST_CASE("Tall products, and products with one column, match the evaluator", "[products]") {
  Dice dice(4);
  for (const int64_t n : {1, 64, 150}) {
    for (int trial = 0; trial < 6; ++trial) {
      const Argument left = factor(DType::float32, {203, 140}, dice);
      check(with_random_steps(headed(MatMul{}, left, factor(DType::float32, {140, n}, dice)), dice));
    }
  }
}

TEST_CASE("A step may load the weights of the product before it", "[products]") {
  Dice dice(3);
  Cluster cluster = headed(MatMul{}, dice.whole(DType::float32, {200, 200}),
                           weights(dice.whole(DType::float32, {200, 200})));
  check(finished(cluster, {cluster.apply(add, {0, cluster.add(Step::Kind::load, DType::float32, {1})})}));
}

TEST_CASE("Sums too long for one pass, and more rows than one band, match the evaluator", "[products]") {
  Dice dice(9);
  for (int trial = 0; trial < 4; ++trial) {
    const Argument left = factor(DType::float32, {trial % 2 == 0 ? 7 : 50, 1700}, dice);
    check(with_random_steps(headed(MatMul{}, left, factor(DType::float32, {1700, 70}, dice)), dice));
    const Argument x = image(dice.whole(DType::float32, {2, 3, 27, 30}));
    const Argument w = weights(dice.whole(DType::float32, {70, 3, 2, 3}));
    check(with_random_steps(headed(Conv{square_window(1, 1, dice)}, x, w), dice));
  }
  const Argument deep = weights(dice.whole(DType::float32, {18, 101, 3, 3}));
  const Conv grouped{square_window(2, 1, dice), 2};
  check(with_random_steps(headed(grouped, image(dice.whole(DType::float32, {1, 202, 5, 6})), deep), dice));
}

TEST_CASE("A known bias, addend and clamp are applied in that order", "[products]") {
  Dice dice(10);
  const Argument x = image(dice.whole(DType::float32, {2, 19, 5, 21}));
  const Window window = square_window(1, 1, dice);
  for (Cluster cluster : {headed(Conv{window}, x, weights(dice.whole(DType::float32, {37, 19, 3, 3}))),
                          headed(Conv{window, 19}, x, weights(dice.whole(DType::float32, {19, 1, 3, 5})))}) {
    const Shape shape = sizes(cluster.fused.space);
    const auto bound = [&](double value) {
      return cluster.load({Tensor::filled(DType::float32, shape, value), Strides(shape.size()), true});
    };
    int value =
        cluster.apply(add, {cluster.load({dice.whole(DType::float32, shape), per_channel(cluster)}), 0});
    value = cluster.apply(
        add, {value, cluster.load({dice.awkward(DType::float32, shape), result_strides(cluster)})});
    check(finished(cluster, {cluster.apply(relu, {value})}));
    for (const auto& [low, high] : {std::pair{-9.0, 20.0}, {5.0, -5.0}, {NAN, 3.0}}) {
      const Cluster before = cluster;
      check(finished(cluster, {cluster.apply(min, {cluster.apply(max, {value, bound(low)}), bound(high)})}));
      cluster = before;
    }
  }
}

/// These cases check the geometry. tests/cli/test_accuracy.py holds each result to a bound of its own.
Case rounded_by_winograd(Case test) {
  test.absolute = 5e-4;
  return test;
}

TEST_CASE("Winograd's convolutions of any size are close to the evaluator's", "[products]") {
  if (on_gpu()) SKIP("only CPUs are asked for them");
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto channels = dice.pick<int64_t>({1, 16, 21});
    const int64_t most = seed < 4 ? 40 : 12;
    const Shape data = {dice.between(1, 2), channels, dice.between(most / 2 - 3, most),
                        dice.between(3, most)};
    // Whole weights are left to the direct fallback, and must give exact sums.
    const bool whole = seed % 3 == 0;
    const Shape kernel = {dice.pick<int64_t>({3, 16, 70}), channels, 3, 3};
    Argument w = weights(whole ? dice.whole(DType::float32, kernel) : dice.normal(DType::float32, kernel));
    if (dice.flip()) w.strides = dice.strides(w.value.shape());
    Cluster cluster = headed(Conv{square_window(1, 1, dice), 1, seed % 2 == 0 ? 2 : 4},
                             image(dice.whole(DType::float32, data, -3, 3)), w);
    const Shape shape = sizes(cluster.fused.space);
    int value = 0;
    for (const Strides& strides : {per_channel(cluster), result_strides(cluster), dice.strides(shape)}) {
      if (dice.flip())
        value = cluster.apply(add, {value, cluster.load({dice.whole(DType::float32, shape), strides})});
    }
    const Case test =
        finished(cluster, {cluster.apply(whole ? relu : dice.pick<Function>({relu, silu}), {value})});
    check(whole ? test : rounded_by_winograd(test));
  }
}

TEST_CASE("Winograd's convolutions keep NaN and infinities to the windows that hold them", "[products]") {
  if (on_gpu()) SKIP("only CPUs are asked for them");
  Dice dice(11);
  for (const int tile : {2, 4}) {
    Tensor x = dice.whole(DType::float32, {2, 16, 9, 10}, -3, 3);
    for (const float special : {NAN, INFINITY, -INFINITY, INFINITY})
      x.mutable_values<float>()[dice.between(0, x.count() - 1)] = special;
    Cluster cluster = headed(Conv{square_window(1, 1, dice), 1, tile}, image(x),
                             weights(dice.normal(DType::float32, {20, 16, 3, 3})));
    const int bias =
        cluster.load({dice.whole(DType::float32, sizes(cluster.fused.space)), per_channel(cluster)});
    check(rounded_by_winograd(finished(cluster, {cluster.apply(relu, {cluster.apply(add, {0, bias})})})));
  }
}

TEST_CASE("Products of float64 and of wide integers are exact across bands, strips and panels") {
  Dice dice(0);
  for (const DType dtype : {DType::float64, DType::int32, DType::int64}) {
    for (const Shape& sizes : std::vector<Shape>{
             {197, 5, 70}, {5, 131, 67}, {9, 260, 3}, {3, 4200, 2}, {1, 70, 37}, {15, 130, 16}, {50, 3, 1}}) {
      const Tensor a = dice.whole(dtype, {sizes[0], sizes[1]}, -99, 99);
      const Tensor b = dice.whole(dtype, {sizes[1], sizes[2]}, -99, 99);
      for (const Strides& strides : {Strides{sizes[2], 1}, Strides{1, sizes[1]}, dice.strides(b.shape())})
        check(finished(headed(MatMul{}, a, {b, strides}), {0}));
    }
  }
}

}  // namespace
}  // namespace graphrun::testing
