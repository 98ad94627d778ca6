// The scalar functions and the casts, one at a time.
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>
#include <tuple>

#include "core/ir/evaluate.h"
#include "tests/conformance/devices/cases.h"

namespace graphrun::testing {
namespace {

using enum Function;

const std::vector approximated = {exp,       expm1, log,      tanh, sigmoid, erf,   gelu,
                                  gelu_tanh, silu,  softplus, sin,  cos,     tan,   asin,
                                  acos,      atan,  sinh,     cosh, asinh,   acosh, atanh};

/// One unit in the last place for a half. For float32 1e-6, down to where its factors are denormal; but
/// gelu_tanh's exponent, which reaches -100 with three roundings, passes on up to 100 * 3 * 2^-24.
Case with_tolerance(Case test, Function function, DType dtype) {
  if (std::ranges::count(approximated, function) == 0 && (function != pow || !is_float(dtype))) return test;
  test.gpu_ulps = is_half(dtype) ? 1 : cuda_library_ulps;
  if (dtype == DType::float64) {
    // The CPU takes the other functions of float64 from the C library, as the evaluator does.
    if (function == exp || function == tanh) test.relative = 4 * 0x1p-52;
    return test;
  }
  test.relative = function == gelu_tanh ? 2e-5 : 1e-6;
  test.absolute = 0x1p-142;
  if (dtype == DType::float16) std::tie(test.relative, test.absolute) = std::pair(0x1p-10, 0x1p-24);
  if (dtype == DType::bfloat16) std::tie(test.relative, test.absolute) = std::pair(0x1p-7, 0x1p-133);
  return test;
}

std::vector<Tensor> arguments_for(Function function, DType dtype, const Shape& shape, Dice& dice) {
  if (function == wrap_index) return {dice.whole(dtype, shape, -9, 8), dice.whole(dtype, shape, 9, 12)};
  std::vector<Tensor> args;
  for (int k = 0; k < info(function).arity; ++k) {
    args.push_back(dice.awkward(function == select && k == 0 ? DType::boolean : dtype, shape));
  }
  // C leaves signalling NaNs open: for pow(1, NaN) and pow(NaN, 0) glibc then gives NaN, and CUDA 1.
  if (function == pow && on_gpu()) {
    for (Tensor& arg : args)
      arg = evaluate(Map{mul, dtype}, std::array{arg, Tensor::filled(dtype, shape, 1)})[0];
  }
  if (can_fail(function, dtype)) {
    const Tensor zero =
        evaluate(Map{equal, DType::boolean}, std::array{args[1], Tensor::filled(dtype, shape, 0)})[0];
    args[1] = evaluate(Map{select, dtype}, std::array{zero, Tensor::filled(dtype, shape, 7), args[1]})[0];
  }
  return args;
}

TEST_CASE("Every function matches the evaluator on every type, special values included") {
  Dice dice(1);
  for (size_t index = 2; index < function_table.size(); ++index) {
    const auto function = static_cast<Function>(index);
    INFO(info(function).name);
    for (const DType dtype : each_of(info(function).types)) {
      for (const int64_t count : {1, 667}) {
        check(with_tolerance(one_function(function, arguments_for(function, dtype, {count}, dice)), function,
                             dtype));
      }
    }
  }
}

TEST_CASE("Every cast matches the evaluator") {
  Dice dice(2);
  for (const DType from : each_of(all_types)) {
    for (const DType to : each_of(all_types)) {
      Cluster cluster({333});
      check(cluster.results({cluster.cast(cluster.load(dice.awkward(from, {333})), to)}));
    }
  }
}

TEST_CASE("A bit cast keeps every bit, those of NaNs too") {
  Dice dice(12);
  for (const DType from : each_of(number_types)) {
    for (const DType to : each_of(number_types)) {
      if (size_of(from) != size_of(to) || !(is_float(from) || is_float(to))) continue;
      const Tensor x = dice.awkward(from, {333});
      Cluster cluster({333});
      const Tensor y =
          run(cluster.results({cluster.add(Step::Kind::apply, to, {cluster.load(x)}, bit_cast)}))[0];
      CHECK(std::ranges::equal(y.raw(), x.raw()));
    }
  }
}

TEST_CASE("Every float16 is widened exactly, and the numbers between two are rounded to the nearer") {
  Tensor halves(DType::float16, {1 << 16});
  const std::span bits(reinterpret_cast<uint16_t*>(halves.mutable_data()), 1 << 16);
  std::iota(bits.begin(), bits.end(), uint16_t{0});
  const Tensor exact = halves.cast(DType::float32);
  std::vector<float> between;
  for (int64_t k = 1; k < exact.count(); ++k) {
    const float middle = (exact.values<float>()[k - 1] + exact.values<float>()[k]) / 2;
    between.insert(between.end(), {std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 2 * middle)});
  }
  for (const Tensor& x : {halves, Tensor::of({std::ssize(between)}, between)}) {
    Cluster cluster(x.shape());
    check(cluster.results(
        {cluster.cast(cluster.load(x), is_half(x.dtype()) ? DType::float32 : DType::float16)}));
  }
}

TEST_CASE("Integers divide exactly on both sides of the size up to which floats can do it") {
  Dice dice(13);
  for (const DType dtype : {DType::int32, DType::uint32, DType::int64, DType::uint64}) {
    for (const int64_t bound : {int64_t{99}, (int64_t{1} << 30) - 1, int64_t{INT32_MAX}}) {
      const Tensor x = dice.whole(dtype, {300}, signed_types.contains(dtype) ? -bound - 1 : 0, bound);
      const Tensor y = dice.flip() ? dice.whole(dtype, {300}, 1, 9) : dice.whole(dtype, {300}, -9, -1);
      for (const Function function : {div, mod, rem}) check(one_function(function, {x, y}));
    }
  }
}

TEST_CASE("Powers are exact where float32 holds them, and are accurate elsewhere") {
  Dice dice(14);
  Case exact =
      one_function(pow, {dice.whole(DType::float32, {999}, -9, 9), dice.whole(DType::float32, {999}, 0, 7)});
  exact.gpu_ulps = cuda_library_ulps;
  check(exact);
  for (const double spread : {0.1, 3.0, 50.0}) {
    const Tensor base =
        evaluate(Map{abs, DType::float32}, std::array{dice.normal(DType::float32, {9999}, 2)})[0];
    check(with_tolerance(one_function(pow, {base, dice.normal(DType::float32, {9999}, spread)}), pow,
                         DType::float32));
  }
  for (const Function function : {exp, tanh}) {
    for (const double spread : {1e-9, 0.3, 5.0, 200.0})
      check(with_tolerance(one_function(function, {dice.normal(DType::float64, {9999}, spread)}), function,
                           DType::float64));
  }
}

TEST_CASE("The approximated functions are accurate over all of float32, and keep the sign of zero") {
  std::vector<float> values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 100'003)
    values.push_back(std::bit_cast<float>(uint32_t(bits)));
  for (int k = -22'000; k <= 22'000; ++k) values.push_back(static_cast<float>(k) * 0.00499F);
  // The inverse functions are steepest next to 1.
  for (int k = -999; k <= 999; ++k) values.push_back(1 + (static_cast<float>(k) * 0x1p-24F));
  const Tensor zeros = Tensor::of<float>({2}, {0.0F, -0.0F});
  for (const Function function : approximated) {
    INFO(info(function).name);
    check(with_tolerance(one_function(function, {Tensor::of({std::ssize(values)}, values)}), function,
                         DType::float32));
    const Tensor want = evaluate(Map{function, DType::float32}, std::array{zeros})[0];
    if (want.double_at(0) == 0) CHECK(identical(run(one_function(function, {zeros}))[0], want));
  }
}

TEST_CASE("A function's bits depend neither on the element's position nor on fusion") {
  const Tensor x = Dice(3).normal(DType::float32, {2101}, 3);
  const Argument backwards(x, {-1});
  for (const Function function : approximated) {
    const Tensor whole = run(one_function(function, {x}))[0];
    Cluster fused(x.shape());
    CHECK(identical(whole, run(fused.results(
                               {fused.apply(function, {fused.cast(fused.load(backwards), x.dtype())})}))[0]));
    for (int64_t i = 0; i < x.count(); i += 100) {
      const View element{Slice{{i}, {1}, {1}}};
      CHECK(identical(run(one_function(function, evaluate(element, std::array{x})))[0],
                      evaluate(element, std::array{whole})[0]));
    }
  }
}

}  // namespace
}  // namespace graphrun::testing
