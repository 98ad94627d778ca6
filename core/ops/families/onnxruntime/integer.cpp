// ONNX Runtime's operators on quantised bytes, each in terms of ONNX's own. A QLinear operator is its float
// namesake between DequantizeLinear and QuantizeLinear.
#include "core/ops/compose.h"

namespace graphrun::ops {
namespace {

std::optional<Term> scalar_input(const Call& call, size_t position, std::string_view what) {
  const std::optional<Term> given = call.optional_input(position);
  return given ? std::optional(as_scalar(*given, what)) : given;
}

/// Returns the real numbers of the input at `position`, whose scale and zero point are the next two inputs.
Term real_input(const Call& call, size_t position) {
  return result_of("DequantizeLinear",
                   {call.input(position), scalar_input(call, position + 1, "an input's scale"),
                    scalar_input(call, position + 2, "an input's zero point")});
}

/// Quantises `y` by the scale at `position`, and the zero point after it.
Term quantized_result(const Call& call, Term y, size_t position, DType dtype) {
  return result_of("QuantizeLinear",
                   {y, scalar_input(call, position, "the result's scale"),
                    scalar_input(call, position + 1, "the result's zero point")},
                   {{"output_dtype", std::string(name_of(dtype))}});
}

template <Function function>
Term binary(const Call& call) {
  const Term a = real_input(call, 0);
  return quantized_result(call, map(function, {a, real_input(call, 3)}), 6, call.main_type());
}

template <Term (*compute)(const Call&, Term)>
Term unary(const Call& call) {
  return quantized_result(call, compute(call, real_input(call, 0)), 3, call.main_type());
}

Term sigmoid(const Call& /*call*/, Term x) { return map(Function::sigmoid, {x}); }
Term leaky_relu(const Call& call, Term x) {
  return result_of("LeakyRelu", {x}, attributes_from(call, {"alpha"}));
}

/// The attribute "opset" says which of Softmax's two meanings applies.
Term softmax(const Call& call, Term x) {
  const AttributeList axis = {attribute("axis", call.integer("axis", -1))};
  return results_of("Softmax", 1, {x}, axis, call.integer("opset") < 13 ? 11 : 13)[0];
}

int channel_axis(const Call& call) {
  require_least_rank(call.input(0), 3, "the input");
  return call.flag("channels_last") ? call.input(0).rank() - 1 : 1;
}

/// The bytes are added as integers, which is exact and fast.
Term global_average_pool(const Call& call) {
  const Term x = call.input(0);
  const int first = channel_axis(call) == 1 ? 2 : 1;
  const int end = first + x.rank() - 2;
  const Dim count = product(x.dims(first, end));
  const DType wide = count <= INT32_MAX / 256 ? DType::int32 : DType::int64;
  Term total = reduce(Combiner::sum, cast(x, wide), axis_range(first, end));
  if (const auto zero = scalar_input(call, 2, "an input's zero point"))
    total = total - cast(*zero, wide) * count;
  const Term average = cast(total, DType::float32) / count * as_scalar(call.input(1), "an input's scale");
  return quantized_result(call, average, 3, call.main_type());
}

Term average_pool(const Call& call, Term x) {
  const int channels = channel_axis(call);
  const AttributeList window = attributes_from(
      call, {"kernel_shape", "strides", "pads", "auto_pad", "ceil_mode", "count_include_pad"});
  return move_axis(result_of("AveragePool", {move_axis(x, channels, 1)}, window), 1, channels);
}

Term choose(const Call& call) {
  const Term yes = real_input(call, 1);
  return quantized_result(call, where(call.input(0), yes, real_input(call, 4)), 7, call.main_type());
}

Term concatenate(const Call& call) {
  const size_t count = call.inputs().size();
  if (count % 3 != 2)
    refuse("it takes Y_scale, Y_zero_point and three inputs for each tensor, not {} in all", count);
  OptionalTerms parts;
  for (size_t position = 2; position < count; position += 3)
    parts.emplace_back(quantized_result(call, real_input(call, position), 0, call.main_type()));
  return result_of("Concat", parts, attributes_from(call, {"axis"}));
}

/// Without y_scale and y_zero_point, the result is float32.
Term gemm(const Call& call) {
  const auto factor = [&](size_t position, std::string_view flag, std::string_view what) {
    require_rank(call.input(position), 2, what);
    return swap_axes(call.input(position), 0, call.flag(flag) ? 1 : 0);
  };
  const ScaledBytes a{factor(0, "transA", "A"),
                      affine(as_scalar(call.input(1), "a_scale"), call.real("alpha", 1)),
                      as_scalar(call.input(2), "a_zero_point")};
  const ScaledBytes b{factor(3, "transB", "B"), call.input(4), call.input(5)};
  if (b.scale.type().count() != 1) require_shape(b.scale, {b.codes.dim(1)}, "b_scale");
  const std::optional<Term> zero = call.optional_input(8);
  if (call.optional_input(7).has_value() != zero.has_value())
    refuse("y_scale and y_zero_point must be given together");
  const Term y = scaled_product(a, b, call.optional_input(6));
  return zero ? quantized_result(call, y, 7, zero->dtype()) : y;
}

Term dynamic_matmul(const Call& call) {
  const ScaledBytes b{call.input(1), call.input(2), call.optional_input(3)};
  return add_to_columns(scaled_product(dynamically_quantized(call.input(0)), b), call.optional_input(4));
}

Term matmul_to_float(const Call& call) {
  const Term y = scaled_product({call.input(0), call.input(2), call.optional_input(4)},
                                {call.input(1), call.input(3), call.optional_input(5)});
  return cast(add_to_columns(y, call.optional_input(6)), call.input(2).dtype());
}

// These two are ONNX's own, for a model whose opset lacks a type.

Term quantize(const Call& call) {
  return result_of("QuantizeLinear", {call.input(0), call.input(1), call.optional_input(2)},
                   attributes_from(call, {"axis"}));
}

Term dequantize(const Call& call) {
  return result_of("DequantizeLinear", {call.input(0), call.input(1), call.optional_input(2)},
                   attributes_from(call, {"axis"}));
}

}  // namespace

Operators onnxruntime_integer_operators() {
  const auto bytes = [](const char* name) { return typed(name, byte_types); };
  const auto single = [](const char* name) { return typed(name, DType::float32); };
  const auto zero = [](const char* name) { return matching(name).optional(); };
  constexpr DTypes reals = DTypes(DType::float16) | DType::float32;
  constexpr DTypes codes = byte_types | nibble_types | DType::int16 | DType::uint16;
  const std::vector<InputRule> one = {"X", single("X_scale"), zero("X_zero_point"), single("Y_scale"),
                                      zero("Y_zero_point")};
  const std::vector<InputRule> two = {"A",
                                      single("A_scale"),
                                      zero("A_zero_point"),
                                      "B",
                                      single("B_scale"),
                                      zero("B_zero_point"),
                                      single("C_scale"),
                                      zero("C_zero_point")};
  // clang-format off
  return {
      {"com.microsoft.QLinearAdd", 1, byte_types, two, {}, binary<Function::add>},
      {"com.microsoft.QLinearMul", 1, byte_types, two, {}, binary<Function::mul>},
      {"com.microsoft.QLinearSigmoid", 1, byte_types, one, {}, unary<sigmoid>},
      {"com.microsoft.QLinearLeakyRelu", 1, byte_types, one, {"alpha"}, unary<leaky_relu>},
      {"com.microsoft.QLinearSoftmax", 1, byte_types, one, {required("opset"), "axis"}, unary<softmax>},
      {"com.microsoft.QLinearGlobalAveragePool", 1, byte_types, one, {"channels_last"}, global_average_pool},
      {"com.microsoft.QLinearAveragePool", 1, byte_types, one,
       {required("kernel_shape"), "strides", "pads", "auto_pad", "ceil_mode", "count_include_pad", "channels_last"},
       unary<average_pool>},
      {"com.microsoft.QLinearWhere", 1, byte_types,
       {typed("condition", DType::boolean), "X", single("x_scale"), "x_zero_point", "Y", single("y_scale"),
        "y_zero_point", single("z_scale"), "z_zero_point"}, {}, choose},
      {"com.microsoft.QLinearConcat", 1, byte_types,
       {single("Y_scale"), "Y_zero_point", typed("inputs", byte_types | DType::float32).variadic()},
       {required("axis")}, concatenate},
      {"com.microsoft.QGemm", 1, byte_types,
       {"A", single("a_scale"), "a_zero_point", bytes("B"), single("b_scale"), bytes("b_zero_point"),
        typed("C", DType::int32).optional(), single("y_scale").optional(), bytes("y_zero_point").optional()},
       {"alpha", "transA", "transB"}, gemm},
      {"com.microsoft.DynamicQuantizeMatMul", 1, DType::float32,
       {"A", bytes("B"), "b_scale", bytes("b_zero_point").optional(), matching("bias").optional()}, {},
       dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", 1, byte_types,
       {"A", bytes("B"), typed("a_scale", reals), typed("b_scale", reals), zero("a_zero_point"),
        bytes("b_zero_point").optional(), typed("bias", reals).optional()}, {}, matmul_to_float},
      {"com.microsoft.QuantizeLinear", 1, reals, {"x", "y_scale", typed("y_zero_point", codes).optional()}, {"axis"},
       quantize},
      {"com.microsoft.DequantizeLinear", 1, codes | DType::int32, {"x", typed("x_scale", reals), zero("x_zero_point")},
       {"axis"}, dequantize},
  };
  // clang-format on
}

}  // namespace graphrun::ops
