#include "core/tensor/tensor.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <numbers>

#include "core/base/files.h"
#include "core/tensor/convert.h"
#include "core/tensor/literal.h"
#include "core/tensor/random.h"

namespace graphrun {
namespace {

using Catch::Matchers::ContainsSubstring;

/// The value of a finite, positive float's bits, from the definition in IEEE 754.
float decode(unsigned bits, int fraction_bits, int bias) {
  const auto exponent = static_cast<int>(bits >> fraction_bits);
  const unsigned significand =
      (bits & ((1U << fraction_bits) - 1)) + (exponent > 0 ? 1U << fraction_bits : 0);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
}

/// How many of the finite values convert wrongly, themselves or the floats between them and the next.
template <typename T>
int conversion_errors(int fraction_bits, int bias) {
  int errors = 0;
  for (unsigned bits = 0; bits < (2U * bias + 1) << fraction_bits; ++bits) {
    const float value = decode(bits, fraction_bits, bias);
    const float middle =
        value + std::ldexp(1.0F, std::max<int>(bits >> fraction_bits, 1) - bias - fraction_bits - 1);
    const bool right = T(value).bits == bits && static_cast<float>(T(value)) == value &&
                       T(-value).bits == (bits | 0x8000U) && T(middle).bits == bits + (bits % 2) &&
                       T(std::nextafter(middle, 0.0F)).bits == bits &&
                       T(std::nextafter(middle, INFINITY)).bits == bits + 1;
    errors += right ? 0 : 1;
  }
  return errors;
}

TEST_CASE("16-bit floats convert exactly, and round to nearest with ties to even") {
  CHECK(conversion_errors<Float16>(10, 15) == 0);
  CHECK(conversion_errors<BFloat16>(7, 127) == 0);
  const auto faint_nan = std::bit_cast<float>(0x7f800001U);
  CHECK(std::isnan(static_cast<float>(Float16(faint_nan))));
  CHECK(std::isnan(static_cast<float>(BFloat16(faint_nan))));
  CHECK(static_cast<float>(Float16(-1e10F)) == -INFINITY);
}

TEST_CASE("casts truncate floats, saturate the wide integers and wrap the narrow ones") {
  CHECK(convert<int32_t>(-2.9F) == -2);
  CHECK(convert<int32_t>(NAN) == 0);
  CHECK(convert<int32_t>(3e9F) == INT32_MAX);
  CHECK(convert<int64_t>(-1e30) == INT64_MIN);
  CHECK(convert<uint64_t>(0x1p63) == uint64_t{1} << 63U);
  CHECK(convert<uint8_t>(300) == 44);
  CHECK(convert<bool>(0.25F));
}

TEST_CASE("types are known by numpy's names and by ONNX's") {
  CHECK(parse_dtype("Float") == DType::float32);
  CHECK(parse_dtype("double") == DType::float64);
  CHECK(dtype_from_onnx(16) == DType::bfloat16);
  CHECK(to_string(float_types | DType::int32) == "floats, int32");
  CHECK_THROWS_WITH(parse_dtype("bfloat"), ContainsSubstring(R"(did you mean "bfloat16"?)"));
  CHECK_THROWS_WITH(dtype_from_onnx(8), ContainsSubstring("string is not supported"));
}

TEST_CASE("a shape is refused if it is negative or too large, even when it is empty") {
  CHECK(element_count(Shape{}) == 1);
  CHECK(element_count(Shape{3, 0, 2}) == 0);
  CHECK(row_major_strides(Shape{2, 3, 4}) == Strides{12, 4, 1});
  CHECK(is_row_major(Shape{2, 1, 4}, Strides{4, 99, 1}));
  CHECK_FALSE(is_row_major(Shape{2, 4}, Strides{1, 2}));
  for (const Shape& shape : {Shape{-1}, Shape{0, INT64_MAX, 2}, Shape(33, 1)}) {
    CHECK_THROWS_AS(element_count(shape), Error);
  }
}

TEST_CASE("a literal's own type follows its spelling") {
  CHECK(natural_dtype({{2}, {true, false}}) == DType::boolean);
  CHECK(natural_dtype({{2}, {true, int64_t{2}}}) == DType::int64);
  CHECK(natural_dtype({{2}, {int64_t{1}, 2.0}}) == DType::float32);
  CHECK(natural_dtype({{}, {UINT64_MAX}}) == DType::uint64);
  CHECK(natural_dtype({{0}, {}}) == DType::int64);
}

TEST_CASE("an integer type takes only the literals that it holds exactly") {
  CHECK(holds(DType::int8, int64_t{-128}));
  CHECK(holds(DType::int8, 127.0));
  CHECK(holds(DType::int64, -0x1p63));
  CHECK_FALSE(holds(DType::int64, 0x1p63));
  CHECK_FALSE(holds(DType::int64, UINT64_MAX));
  CHECK_FALSE(holds(DType::uint8, int64_t{-1}));
  CHECK_FALSE(holds(DType::boolean, int64_t{2}));
  CHECK_FALSE(holds(DType::int32, double{NAN}));
  CHECK(to_tensor({{}, {INT64_MAX}}, DType::int64).integer_at(0) == INT64_MAX);
  CHECK_THROWS_WITH(to_tensor({{}, {0.5}}, DType::int32), "int32 cannot hold 0.5");
}

TEST_CASE("a misaligned tensor in a file is read through an aligned copy") {
  const auto file = std::make_shared<const MappedFile>(std::string("x\0\0\x80\x3f", 5));
  const Tensor tensor(DType::float32, {1}, file, file->bytes().subspan(1));
  CHECK(tensor.raw().data() == file->bytes().data() + 1);
  CHECK(reinterpret_cast<uintptr_t>(tensor.data()) % alignof(float) == 0);
  CHECK(tensor.values<float>()[0] == 1);
}

TEST_CASE("a reshaped tensor shares its elements, and a clone does not") {
  const Tensor tensor = Tensor::of<float>({2}, {0.1F, -3});
  CHECK(tensor.reshaped({1, 2}).data() == tensor.data());
  CHECK(tensor.clone().data() != tensor.data());
  CHECK(identical(tensor.clone(), tensor));
  CHECK_FALSE(identical(tensor.reshaped({1, 2}), tensor));
  CHECK(identical(tensor.cast(DType::int8), Tensor::of<int8_t>({2}, {0, -3})));
  CHECK(format_element(tensor, 0) == "0.1");
}

TEST_CASE("Philox gives the known answers that its authors publish") {
  using Words = std::array<uint32_t, 4>;
  CHECK(philox({0, 0, 0, 0}, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({~0U, ~0U, ~0U, ~0U}, UINT64_MAX) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("a random element depends on its index, not on where a thread starts") {
  std::vector<float> whole(20);
  std::vector<float> part(9);
  fill_random(Distribution::normal, 5, 1, 0, whole);
  fill_random(Distribution::normal, 5, 1, 7, part);
  CHECK(part == std::vector(whole.begin() + 7, whole.begin() + 16));
  fill_random(Distribution::normal, 5, 2, 7, part);
  CHECK(part[0] != whole[7]);
}

TEST_CASE("normal numbers are Box and Muller's transform of the uniform ones") {
  std::vector<float> uniform(200'000);
  std::vector<float> normal(uniform.size());
  fill_random(Distribution::uniform, 9, 0, 0, uniform);
  fill_random(Distribution::normal, 9, 0, 0, normal);
  double worst = 0;
  for (size_t i = 0; i < uniform.size(); ++i) {
    const double radius = std::sqrt(-2 * std::log(1.0 - uniform[i & ~size_t{1}]));
    const double angle = 2 * std::numbers::pi * uniform[i | 1U];
    const double want = radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
    worst = std::max(worst, std::abs(normal[i] - want) / (std::abs(want) + 1e-9));
  }
  CHECK(worst < 4 * std::numeric_limits<float>::epsilon());
}

TEST_CASE("random tensors have the mean and variance of their distribution") {
  constexpr int64_t count = 100'000;
  for (const auto& [distribution, mean, variance] :
       {std::tuple(Distribution::normal, 0.0, 4.0), {Distribution::uniform, 1.0, 4.0 / 12}}) {
    const Tensor tensor = random_tensor(distribution, DType::float64, {count}, 3, 2);
    double sum = 0;
    double squares = 0;
    for (const double value : tensor.values<double>()) {
      sum += value - mean;
      squares += (value - mean) * (value - mean);
    }
    // Five standard errors.
    CHECK(std::abs(sum / count) < 5 * std::sqrt(variance / count));
    CHECK(std::abs((squares / count) - variance) < 5 * variance * std::sqrt(2.0 / count));
  }
}

}  // namespace
}  // namespace graphrun
