// The kernels that join several clusters: attention, and a depthwise convolution with its neighbours.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "tests/conformance/devices/head_cases.h"

namespace graphrun::testing {
namespace {

using enum Function;

/// Builds a named kernel's parts from clusters of one result each, whose first inputs stand for the results
/// before them.
struct Parts {
  std::vector<Argument> inputs;
  Shape shape;  ///< Of the result so far.

  Argument so_far(DType dtype = DType::float32) const { return Tensor::filled(dtype, shape, 0); }

  KernelPart append(const Cluster& cluster) {
    const int passed = inputs.empty() ? 0 : 1;
    const Case test = cluster.results({static_cast<int>(cluster.fused.steps.size()) - 1});
    inputs.insert(inputs.end(), test.inputs.begin() + passed, test.inputs.end());
    shape = sizes(cluster.fused.space);
    return {std::get<Fused>(test.primitive), static_cast<int>(test.inputs.size()) - passed};
  }
};

/// Adds steps that an epilogue can do, and perhaps one that it cannot.
Cluster with_bias(Cluster cluster, Dice& dice) {
  const Shape shape = sizes(cluster.fused.space);
  int value = static_cast<int>(cluster.fused.steps.size()) - 1;
  for (const Strides& strides : {per_channel(cluster), result_strides(cluster), dice.strides(shape)}) {
    if (dice.flip())
      value = cluster.apply(add, {value, cluster.load({dice.whole(DType::float32, shape, -2, 2), strides})});
  }
  if (dice.flip()) cluster.apply(dice.pick<Function>({relu, neg}), {value});
  return cluster;
}

TEST_CASE("Attention of any shape and layout matches the evaluator") {
  if (on_gpu()) SKIP("only CPUs have this kernel for float32");
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Shape batch = dice.shape(static_cast<int>(dice.between(0, 2)), 4);
    const auto matrices = [&](int64_t rows, int64_t columns, bool batched) {
      Shape shape = batched ? batch : Shape();
      shape.insert(shape.end(), {rows, columns});
      Argument argument = factor(DType::float32, shape, dice);
      argument.constant = false;
      return argument;
    };
    const auto depth = dice.pick<int64_t>({1, 3, 16});
    const auto length = dice.pick<int64_t>({1, 7, 64, 101});
    Parts parts;
    const Argument queries = matrices(dice.pick<int64_t>({1, 5, 70}), depth, true);
    Attention attention;
    attention.scores = parts.append(
        with_bias(headed(MatMul{}, queries, matrices(depth, length, dice.between(0, 3) > 0)), dice));
    if (dice.flip()) {
      Cluster between(parts.shape);
      const int weights = between.load(parts.so_far());
      between.apply(mul,
                    {between.load({dice.whole(DType::float32, parts.shape, 0, 1), dice.strides(parts.shape)}),
                     weights});
      attention.weights = parts.append(between);
    }
    const Cluster last =
        headed(MatMul{}, parts.so_far(), matrices(length, dice.pick<int64_t>({5, 32, 80}), true));
    const bool has_steps = dice.flip();
    attention.mix = parts.append(has_steps ? with_bias(last, dice) : last);
    Axes order = dice.order(parts.shape.size() - 1);
    order.push_back(static_cast<int>(order.size()));
    const Strides strides = has_steps ? row_major_strides(parts.shape) : strides_in_order(parts.shape, order);
    check({.primitive = attention, .inputs = parts.inputs, .output_strides = {strides}, .absolute = 2e-5});
  }
}

TEST_CASE(
    "A GPU's attention over halves matches the evaluator, with masks and with steps after the Softmax") {
  if (!on_gpu()) SKIP("only GPUs have this kernel for halves");
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType half = seed % 4 == 0 ? DType::bfloat16 : DType::float16;
    // With many heads, a block takes more queries and fewer keys.
    const int64_t heads = seed % 8 == 1 ? 256 : dice.between(1, 3);
    const auto depth = heads > 3 ? 8 : dice.pick<int64_t>({3, 16, 40, 128});
    const auto length = heads > 3 ? 70 : dice.pick<int64_t>({1, 7, 64, 301});
    const auto matrices = [&](int64_t rows, int64_t columns, int64_t lowest) -> Argument {
      const Shape shape = {heads, rows, columns};
      return {dice.whole(half, shape, lowest, 2),
              strides_in_order(shape, dice.flip() ? Axes{1, 0, 2} : Axes{2, 0, 1})};
    };
    const Argument queries = matrices(heads > 3 ? 40 : dice.pick<int64_t>({1, 24, 70}), depth, -2);
    Cluster scores = headed(MatMul{}, queries, matrices(depth, length, -2));
    const Shape space = sizes(scores.fused.space);
    // The mask hides the first keys from some queries, and all the keys from others.
    Tensor mask(DType::float32, space);
    for (int64_t k = 0; k < mask.count(); ++k)
      mask.mutable_values<float>()[k] =
          k % length < k / length % space[1] * 11 % (length + 9) ? -INFINITY : 0;
    const int scaled =
        scores.apply(mul, {0, scores.load({Tensor::filled(DType::float32, space, 0.125), {0, 0, 0}})});
    if (dice.flip()) scores.apply(add, {scaled, scores.load({mask, {0, length, 1}})});
    Parts parts;
    Attention attention{.scores = parts.append(scores)};
    Cluster between(space);
    int weights = between.load(parts.so_far());
    if (dice.flip())
      weights = between.apply(mul, {weights, between.load(dice.whole(DType::float32, space, 0, 1))});
    between.cast(weights, half);
    attention.weights = parts.append(between);
    // The values are positive, so each result is as large as its terms, and the weights' rounding bounds it.
    Cluster mix = headed(MatMul{}, parts.so_far(half),
                         matrices(length, heads > 3 ? 8 : dice.pick<int64_t>({5, 64, 120}), 1));
    mix.cast(0, half);
    attention.mix = parts.append(mix);
    check({.primitive = attention,
           .inputs = parts.inputs,
           .output_strides = {strides_in_order(parts.shape, dice.flip() ? Axes{0, 1, 2} : Axes{1, 0, 2})},
           .relative = half == DType::float16 ? 0x1p-9 : 0x1p-6,
           .absolute = 0x1p-20});
  }
}

TEST_CASE("A GPU's attention skips the keys that limits hide, and no others") {
  if (!on_gpu()) SKIP("only GPUs have this kernel for halves");
  constexpr DType half = DType::float16;
  constexpr int64_t length = 400;
  for (int seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int64_t queries = seed % 2 == 0 ? 3 : 40;
    Cluster scores =
        headed(MatMul{}, dice.whole(half, {2, queries, 16}, -1, 1), dice.whole(half, {2, 16, length}, -1, 1));
    const Shape space = sizes(scores.fused.space);
    const auto numbers = [&](const Strides& strides, auto at) {
      Tensor values(DType::int64, space);
      for (int64_t k = 0; k < values.count(); ++k)
        values.mutable_values<int64_t>()[k] = at(k / length, k % length);
      return scores.load({values, strides});
    };
    const int key = numbers({0, 0, 1}, [](int64_t /*line*/, int64_t column) { return column; });
    const int hidden = scores.load({Tensor::filled(DType::float32, space, -INFINITY), {0, 0, 0}, true});
    // The first head's limits end on the edge of a block of keys, and the second head's queries see no key.
    const auto last_of = [&](int64_t line) { return line < queries ? 257 - queries + line : -1; };
    int value = 0;
    const auto mask = [&](int64_t shift, bool is_upper) {
      const bool strict = dice.flip();
      const bool inverted = dice.flip();
      // Each way to write the comparison lets the keys up to, or from, last_of(line) + shift count.
      const int64_t step = strict == inverted ? 0 : is_upper ? 1 : -1;
      const int limit = numbers(
          {queries, 1, 0}, [&](int64_t line, int64_t /*column*/) { return last_of(line) + shift + step; });
      const int test = scores.apply(strict ? Function::less : less_equal,
                                    is_upper != inverted ? std::vector{key, limit} : std::vector{limit, key});
      value = scores.apply(Function::select,
                           inverted ? std::vector{test, hidden, value} : std::vector{test, value, hidden});
    };
    if (seed % 4 >= 2) mask(queries - 130, false);
    mask(0, true);
    Parts parts;
    Attention attention{.scores = parts.append(scores)};
    Cluster between(space);
    int weights = between.load(parts.so_far());
    if (seed >= 4) {
      const int zero = between.load({Tensor::filled(DType::float32, space, 0), {0, 0, 0}, true});
      weights = between.apply(Function::select, {between.apply(is_nan, {weights}), zero, weights});
    }
    between.cast(weights, half);
    attention.weights = parts.append(between);
    attention.mix =
        parts.append(headed(MatMul{}, parts.so_far(half), dice.whole(half, {2, length, 8}, 1, 9)));
    check({.primitive = attention,
           .inputs = parts.inputs,
           .relative = 0x1p-9,
           .absolute = 0x1p-20,
           .gpu_kernel = "skipping hidden keys"});
  }
}

TEST_CASE("cuDNN takes attention that is whole, causal or after a cache, and none with another mask") {
  if (!on_gpu()) SKIP("only GPUs have this kernel for halves");
  constexpr int64_t queries = 20;
  constexpr int64_t length = 70;
  const std::vector<std::pair<int64_t, std::string>> kernel_by_lead = {
      {length, "cuDNN's attention"},
      {0, "cuDNN's attention, causal"},
      {length - queries, "cuDNN's attention, causal after a cache"},
      {1, "attention on tensor cores"}};
  for (int seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType half = seed % 3 == 0 ? DType::bfloat16 : DType::float16;
    const int64_t group = (seed + seed / 4) % 2 == 0 ? 1 : 3;
    const auto& [lead, kernel] = kernel_by_lead[seed % 4];
    const Shape keys = {2, 2, 64, length};
    Cluster scores = headed(MatMul{}, dice.whole(half, {2, 2, group * queries, 64}, -2, 2),
                            {dice.whole(half, keys, -2, 2), strides_in_order(keys, {0, 3, 1, 2})});
    const Shape space = sizes(scores.fused.space);
    const Shape by_heads = {2, 2 * group, queries, length};
    const auto number = [&](double value) {
      return scores.load({Tensor::filled(DType::float32, space, value), {0, 0, 0, 0}, true});
    };
    const auto numbers = [&](DType dtype, const Strides& strides, auto at) {
      Tensor values(DType::int64, by_heads);
      for (int64_t k = 0; k < values.count(); ++k)
        values.mutable_values<int64_t>()[k] = at(k / length % queries + lead, k % length);
      return scores.load({values.cast(dtype), strides, true});
    };
    const int scaled = scores.apply(mul, {0, number(0.125)});
    const int shows =
        seed < 4
            ? numbers(DType::boolean, {0, 0, length, 1}, std::greater_equal<>())
            : scores.apply(
                  Function::less,
                  {numbers(
                       DType::int64, {0, 0, 0, 1}, [](int64_t /*last*/, int64_t key) { return key; }),
                   numbers(
                       DType::int64, {0, 0, 1, 0}, [](int64_t last, int64_t /*key*/) { return last + 1; })});
    scores.apply(Function::select, {shows, scaled, number(-INFINITY)});
    Parts parts;
    Attention attention{.scores = parts.append(scores)};
    Cluster between(space);
    between.cast(between.load(parts.so_far()), half);
    attention.weights = parts.append(between);
    Cluster mix = headed(MatMul{}, parts.so_far(half), dice.whole(half, {2, 2, length, 64}, 1, 2));
    mix.cast(0, half);
    attention.mix = parts.append(mix);
    const Shape result = {2, 2 * group, queries, 64};
    attention.mix.cluster->results[0].dims = static_dims(result);
    check({.primitive = attention,
           .inputs = parts.inputs,
           .output_strides = {strides_in_order(result, {0, 2, 1, 3})},
           .relative = half == DType::float16 ? 0x1p-9 : 0x1p-6,
           .gpu_kernel = kernel});
  }
}

TEST_CASE("A depthwise convolution chained to its neighbours matches the evaluator") {
  if (on_gpu()) SKIP("only CPUs have this kernel");
  for (int seed = 0; seed < 36; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto wide = dice.pick<int64_t>({2, 16, 75});
    const bool expands = seed % 3 != 0;
    const Shape data = {dice.between(1, 2), expands ? 5 : wide, dice.between(5, 14), dice.between(5, 26)};
    Parts parts;
    const auto append = [&](const Conv& conv, const Shape& kernel) {
      const Argument x =
          parts.inputs.empty() ? image(dice.whole(DType::float32, data, -3, 3)) : parts.so_far();
      return parts.append(
          with_bias(headed(conv, x, weights(dice.whole(DType::float32, kernel, -3, 3))), dice));
    };
    const Conv pointwise{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
    DepthwiseBlock block;
    if (expands) block.expand = append(pointwise, {wide, 5, 1, 1});
    const int64_t stride = dice.between(1, 3);
    block.depthwise =
        append({square_window(stride, dice.between(1, 2), dice), wide}, {wide, 1, dice.between(1, 3), 3});
    if (seed % 3 != 1) block.project = append(pointwise, {dice.pick<int64_t>({1, 24}), wide, 1, 1});
    check({block, parts.inputs, {channels_last(parts.shape)}});
  }
}

}  // namespace
}  // namespace graphrun::testing
