#include "devices/cuda/codegen/scalar.h"

#include <array>
#include <charconv>
#include <cmath>

#include "core/ir/scalar_math.h"
#include "devices/cuda/codegen/text.h"

namespace graphrun::cuda {
namespace {

/// A spelling is a pattern over the arguments $a, $b and $c, their type $T, the type $W in which $T wraps,
/// and the suffix $f of C's functions on $T.
struct Spelling {
  Function function;
  std::string_view real;
  std::string_view integer;  ///< This is used for bool too.
};

constexpr auto spellings = [] {
  using enum Function;
  return std::to_array<Spelling>({
      {cast},
      {bit_cast},
      {neg, "-$a", "$T($W(0) - $W($a))"},
      {abs, "fabs$f($a)", "negative($a) ? $T($W(0) - $W($a)) : $a"},
      {sign, "$a > 0 ? $T(1) : $a < 0 ? $T(-1) : $a", "$T(negative($a) ? -1 : $a != 0)"},
      {relu, "$a < 0 ? $T(0) : $a", "$a < 0 ? $T(0) : $a"},
      {floor, "floor$f($a)"},
      {ceil, "ceil$f($a)"},
      {round, "rint$f($a)"},
      {sqrt, "sqrt$f($a)"},
      {exp, "exp$f($a)"},
      {expm1, "expm1$f($a)"},
      {log, "log$f($a)"},
      {tanh, "tanh$f($a)"},
      {sigmoid, "sigmoid$f($a)"},
      {erf, "erf$f($a)"},
      {gelu, "gelu$f($a)"},
      {gelu_tanh, "$a * sigmoid$f($a * ($T($linear) + $T($cubic) * $a * $a))"},
      {silu, "$a * sigmoid$f($a)"},
      {hard_swish, "$a * fmin$f(fmax$f($a * $T(1.0 / 6) + $T(0.5), 0), 1)"},
      {softplus, "($a > 0 ? $a : $T(0)) + log1p$f(exp$f(-fabs$f($a)))"},
      {sin, "sin$f($a)"},
      {cos, "cos$f($a)"},
      {tan, "tan$f($a)"},
      {asin, "asin$f($a)"},
      {acos, "acos$f($a)"},
      {atan, "atan$f($a)"},
      {sinh, "sinh$f($a)"},
      {cosh, "cosh$f($a)"},
      {asinh, "asinh$f($a)"},
      {acosh, "acosh$f($a)"},
      {atanh, "atanh$f($a)"},
      {is_nan, "$a != $a"},
      {add, "$a + $b", "$T($W($a) + $W($b))"},
      {sub, "$a - $b", "$T($W($a) - $W($b))"},
      {mul, "$a * $b", "$T($W($a) * $W($b))"},
      {div, "$a / $b", "quotient<$W>($a, $b)"},
      {mod, "", "modulus($a, $b)"},
      {rem, "fmod$f($a, $b)", "leftover($a, $b)"},
      {pow, "pow$f($a, $b)", "power<$W>($a, $b)"},
      {max, "$a != $a || $a > $b ? $a : $b", "$a > $b ? $a : $b"},
      {min, "$a != $a || $a < $b ? $a : $b", "$a < $b ? $a : $b"},
      {bit_and, "", "$T($a & $b)"},
      {bit_or, "", "$T($a | $b)"},
      {bit_xor, "", "$T($a ^ $b)"},
      {shift_left, "", "$T($b < 8 * sizeof($T) ? $W($a) << $b : 0)"},
      {shift_right, "", "$T($b < 8 * sizeof($T) ? $W($a) >> $b : 0)"},
      {equal, "$a == $b", "$a == $b"},
      {less, "$a < $b", "$a < $b"},
      {less_equal, "$a <= $b", "$a <= $b"},
      {wrap_index, "", "$T($W($a) + $W($a < 0 ? $b : 0))"},
      {select, "$a ? $b : $c", "$a ? $b : $c"},
  });
}();

consteval bool spells_every_function() {
  if (spellings.size() != function_table.size()) return false;
  for (size_t k = 2; k < spellings.size(); ++k) {
    const uint32_t types = function_table[k].types.bits;
    if (spellings[k].function != static_cast<Function>(k) ||
        spellings[k].real.empty() != ((types & float_types.bits) == 0) ||
        spellings[k].integer.empty() != ((types & bit_types.bits) == 0)) {
      return false;
    }
  }
  return true;
}
static_assert(spells_every_function(), "each Function needs a spelling for its types, in the same order");

std::string call(std::string_view function, std::string_view argument) {
  return fill("$f($x)", {{"f", function}, {"x", argument}});
}

}  // namespace

std::string_view type_name(DType dtype) {
  static constexpr std::array names = {"bool", "i8",  "i16",  "i32",   "i64",    "u8", "u16", "u32",
                                       "u64",  "f16", "bf16", "float", "double", "i8", "u8"};
  static_assert(names.size() == dtype_table.size());
  return names[static_cast<size_t>(dtype)];
}

DType arithmetic_type(DType dtype) {
  if (is_float(dtype)) return is_half(dtype) ? DType::float32 : dtype;
  return size_of(dtype) <= 4 ? DType::uint32 : DType::uint64;
}

std::string real_literal(double value, DType dtype) {
  std::string text = "__uint_as_float(0x7f800000u)";
  if (std::isfinite(value)) {
    std::array<char, 32> digits{};
    char* first = digits.data();
    text.assign(
        first,
        std::to_chars(first, first + digits.size(), std::abs(value), std::chars_format::scientific).ptr);
  }
  return call(type_name(dtype), (value < 0 ? "-" : "") + text);
}

std::string converted(std::string_view value, DType from, DType to) {
  if (from == to) return std::string(value);
  if (is_half(from))
    return converted(call(from == DType::float16 ? "from_f16" : "from_bf16", value), DType::float32, to);
  if (is_half(to))
    return call(to == DType::float16 ? "to_f16" : "to_bf16", converted(value, from, DType::float32));
  if (!is_float(from) || !is_integer(to)) return call(type_name(to), value);
  if (to == DType::uint32 || to == DType::uint64)
    return converted(call("truncated_u64", value), DType::uint64, to);
  if (to == DType::int64) return call("saturated<i64>", value);
  return converted(call("saturated<i32>", value), DType::int32, to);
}

std::string applied(Function function, DType dtype, std::span<const std::string> args) {
  GRAPHRUN_ASSERT(info(function).rule != ResultRule::chosen);
  if (is_half(dtype) && function != Function::select) {
    std::vector<std::string> widened;
    for (const std::string& arg : args) widened.push_back(converted(arg, dtype, DType::float32));
    const bool is_coarse_gelu = function == Function::gelu && dtype == DType::float16;
    const std::string result =
        is_coarse_gelu ? call("gelu_for_f16", widened[0]) : applied(function, DType::float32, widened);
    return info(function).rule == ResultRule::boolean ? result : converted(result, DType::float32, dtype);
  }
  const Spelling& spelling = spellings[static_cast<size_t>(function)];
  return fill(is_float(dtype) ? spelling.real : spelling.integer,
              {{"a", args.front()},
               {"b", args[args.size() / 2]},
               {"c", args.back()},
               {"T", type_name(dtype)},
               {"W", type_name(arithmetic_type(dtype))},
               {"f", dtype == DType::float32 ? "f" : ""},
               {"linear", real_literal(scalar::gelu_linear, DType::float64)},
               {"cubic", real_literal(scalar::gelu_cubic, DType::float64)}});
}

std::string fails(Function function, DType dtype, std::span<const std::string> args) {
  if (function != Function::wrap_index) return args[1] + " == 0";
  return fill("$wrapped < 0 || $wrapped >= $b",
              {{"wrapped", applied(function, dtype, args)}, {"b", args[1]}});
}

std::string identity(Combiner combiner, DType dtype) {
  if (is_float(dtype)) return real_literal(scalar::identity<double>(combiner), dtype);
  // The identity is written as bits, since the lowest int64 has no literal.
  const uint64_t bits = with_type(dtype, [&]<typename T>() {
    if constexpr (std::is_integral_v<T>) return static_cast<uint64_t>(scalar::identity<T>(combiner));
    return uint64_t{0};
  });
  return call(type_name(dtype), bits > INT64_MAX ? "~" + std::to_string(~bits) + "ll" : std::to_string(bits));
}

std::string combiner_definition(std::string_view name, Combiner combiner, DType dtype) {
  const std::array<std::string, 2> args = {"a", "b"};
  return fill(
      "__device__ __forceinline__ $T $name($T a, $T b) { return $result; }",
      {{"T", type_name(dtype)}, {"name", name}, {"result", applied(function_of(combiner), dtype, args)}});
}

}  // namespace graphrun::cuda
