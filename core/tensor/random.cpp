#include "core/tensor/random.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace graphrun {
namespace {

constexpr uint32_t low(uint64_t word) { return static_cast<uint32_t>(word); }
constexpr uint32_t high(uint64_t word) { return static_cast<uint32_t>(word >> 32U); }

// Libraries' log, sin and cos differ in the last bit. These series use only operations that IEEE 754 fixes,
// so every machine gets the same numbers. A GPU's kernel repeats them, operation for operation.

/// Returns the natural logarithm of x, which must be in (0, 1].
float logarithm(float x) {
  constexpr int32_t half_root_two = 0x3f3504f3;
  const int32_t exponent = (std::bit_cast<int32_t>(x) - half_root_two) >> 23;
  const auto mantissa = std::bit_cast<float>(std::bit_cast<int32_t>(x) - exponent * (1 << 23));
  const float s = (mantissa - 1) / (mantissa + 1);
  const float z = s * s;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         2 * s * (1 + z * (1.0F / 3 + z * (1.0F / 5 + z * (1.0F / 7 + z * (1.0F / 9)))));
}

/// Returns the cosine and the sine of the angle 2 * pi * `turn`, for `turn` in [0, 1).
std::pair<float, float> direction(float turn) {
  const auto quarter = (static_cast<int>(turn * 8) + 1) / 2;
  const float a = (turn - static_cast<float>(quarter) * 0.25F) * (2 * std::numbers::pi_v<float>);
  const float z = a * a;
  const float sine = a * (1 - z * (1.0F / 6 - z * (1.0F / 120 - z * (1.0F / 5040 - z * (1.0F / 362880)))));
  const float cosine = 1 - z * (0.5F - z * (1.0F / 24 - z * (1.0F / 720 - z * (1.0F / 40320))));
  const float sign = (quarter & 2) != 0 ? -1 : 1;
  return (quarter & 1) != 0 ? std::pair(-sign * sine, sign * cosine) : std::pair(sign * cosine, sign * sine);
}

std::array<float, 4> random_block(Distribution distribution, uint64_t key, uint64_t draw, uint64_t block) {
  const std::array<uint32_t, 4> words = philox({low(block), high(block), low(draw), high(draw)}, key);
  std::array<float, 4> values{};
  for (size_t i = 0; i < 4; ++i) values[i] = static_cast<float>(words[i] >> 8U) * 0x1p-24F;
  if (distribution == Distribution::uniform) return values;
  for (size_t i = 0; i < 4; i += 2) {  // Box-Muller
    const float radius = std::sqrt(-2 * logarithm(1 - values[i]));
    const auto [cosine, sine] = direction(values[i + 1]);
    values[i] = radius * cosine;
    values[i + 1] = radius * sine;
  }
  return values;
}

}  // namespace

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t key) {
  uint32_t key0 = low(key);
  uint32_t key1 = high(key);
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xd2511f53} * counter[0];
    const uint64_t b = uint64_t{0xcd9e8d57} * counter[2];
    counter = {high(b) ^ counter[1] ^ key0, low(b), high(a) ^ counter[3] ^ key1, low(a)};
    key0 += 0x9e3779b9;
    key1 += 0xbb67ae85;
  }
  return counter;
}

void fill_random(Distribution distribution, uint64_t key, uint64_t draw, int64_t first,
                 std::span<float> out) {
  auto index = static_cast<uint64_t>(first);
  for (size_t done = 0; done < out.size();) {
    const std::array<float, 4> values = random_block(distribution, key, draw, index / 4);
    for (size_t i = index % 4; i < 4 && done < out.size(); ++i, ++index) out[done++] = values[i];
  }
}

Tensor random_tensor(Distribution distribution, DType dtype, Shape shape, uint64_t key, double scale) {
  Tensor tensor(DType::float32, std::move(shape));
  const std::span<float> values = tensor.mutable_values<float>();
  fill_random(distribution, key, 0, 0, values);
  for (float& value : values) value = static_cast<float>(value * scale);
  return tensor.cast(dtype);
}

}  // namespace graphrun
