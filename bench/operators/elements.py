"""The cases of the operators that work element by element."""

import numpy as np
from onnx import TensorProto

from bench.operators.case import Cases, case, w, x

ANY_FLOAT = """Abs Neg Sign Floor Ceil Round Exp Sin Cos Tan Atan Sinh Cosh Asinh Erf Tanh Sigmoid Relu IsNaN
IsInf Softplus Softsign Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid HardSwish Mish Gelu Shrink
com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.QuickGelu ai.onnx.ml.Binarizer"""
DOMAINS = {"Sqrt Log Reciprocal": (0.01, 100), "Asin Acos Atanh": (-0.99, 0.99), "Acosh": (1.01, 100)}
ONE_STEP = 1
"""A quantised result may round the other way."""


def unary(n: int) -> Cases:
    image, tokens = x(n, 64, 56, 56), x(1, 128 * n, 1536)
    yield from (case(op, image) for op in ANY_FLOAT.split())
    yield from (case(op, image.within(*bounds)) for ops, bounds in DOMAINS.items() for op in ops.split())
    yield case("Gelu", tokens, approximate="tanh")
    yield case("Swish", tokens).but(opset=24)
    yield from (case(op, image.within(0, 4)).but(opset=29) for op in ("Expm1", "Log1p"))
    yield from (case(op, tokens, tokens).but(opset=29) for op in ("SwiGLU", "GeGLU"))
    yield case("com.microsoft.BiasGelu", tokens, w(1536))
    yield case("Clip", image, 0.0, 6.0)
    yield case("PRelu", image, w(64, 1, 1))
    for dtype in ("float16", "float64"):
        yield from (case(op, image.of(dtype)) for op in ("Relu", "Exp", "Tanh", "Sigmoid", "Sin"))
        yield from (case(op, image.of(dtype).within(0.01, 100)) for op in ("Sqrt", "Log"))
    yield case("Erf", image.of("float16"))
    yield from (case(op, image.of("int64")) for op in ("Abs", "Neg", "BitwiseNot"))
    yield case("Not", x(n, 12, 256, 256).of("bool"))


def binary(n: int) -> Cases:
    image, tokens, points = x(n, 64, 56, 56), x(1, 256 * n, 768), x(50_000 * n, 4)
    others = [
        (image, image),
        (image, w()),
        (image, w(64, 1, 1)),
        (tokens, w(768)),
        (tokens, x(1, 256 * n, 1)),
    ]
    others += [(points, w(4)), (points, x(50_000 * n, 1)), (x(n, 1024, 7, 7), x(n, 1024, 1, 1))]
    others += [(x(n, 3, 224, 224), w(3, 1, 1)), (x(n, 12, 128, 128), x(n, 1, 1, 128))]
    others += [(x(400 * n, 1), x(1, 500)), (x(250 * n, 1, 2), x(1, 400, 2))]
    yield from (case("Add", a, b) for a, b in others)
    for op in ("Sub", "Mul", "Div", "Max", "Min", "Less", "Greater", "Equal"):
        yield from (case(op, a, b) for a, b in others[:2])
    yield from (case(op, image, image) for op in ("LessOrEqual", "GreaterOrEqual"))
    yield from (case(op, image, image, image) for op in ("Sum", "Mean"))
    for dtype in ("float16", "float64", "int32", "int64"):
        typed = image.of(dtype).within(1, 100)
        yield from (case(op, typed, typed) for op in ("Add", "Mul", "Div", "Less"))
    whole, positive = image.of("int64").within(1, 10_000), image.within(0.1, 10)
    yield from (case(op, whole, 80).but(note="by 80") for op in ("Div", "Mod"))
    yield case("Mod", positive, positive, fmod=1)
    yield from (case("Pow", positive, p).but(note=f"to {p}") for p in (2.0, 0.5, -0.5, 2.2))
    yield case("Pow", positive, image)
    yield from (case(op, whole, whole) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"))
    yield case("BitShift", image.of("uint32"), image.of("uint32").within(0, 32), direction="LEFT")
    scores = x(n, 12, 256, 256)
    yield from (case(op, scores.of("bool"), scores.of("bool")) for op in ("And", "Or", "Xor"))
    yield case("Where", image.of("bool"), image, image)
    yield case("Where", x(1, 1, 256, 256).of("bool"), scores, -1e9)
    yield case("Where", image.of("bool"), whole, whole)
    for op, states in (("Adagrad", 1), ("Adam", 2)):
        yield case(f"ai.onnx.preview.training.{op}", 0.1, 3, image, image, *[positive] * states).but(
            results=1 + states
        )
    momentum = {"alpha": 0.9, "beta": 1.0, "mode": "standard", "norm_coefficient": 0.0}
    yield case("ai.onnx.preview.training.Momentum", 0.1, 3, image, image, image, **momentum).but(results=2)


def conversions(n: int) -> Cases:
    image, weights = x(n, 64, 56, 56), x(512 * n, 1024)
    for dtype in ("float16", "float64", "int64", "int32", "uint8", "bool"):
        code = getattr(TensorProto, {"float64": "DOUBLE"}.get(dtype, dtype.upper()))
        yield case("Cast", image.within(0, 255), to=code).but(note=f"({dtype})")
        yield case("Cast", image.of(dtype), to=TensorProto.FLOAT)
    yield case("Cast", image.of("int64"), to=TensorProto.INT32)
    yield case("CastLike", image, np.float16(0))
    yield case("BitCast", image, to=TensorProto.INT32).but(opset=26)
    codes, scale, zero = image.of("uint8").within(0, 256), 0.02, np.uint8(128)
    scales, zeros = w(64).within(0.01, 0.02), w(64).of("uint8")
    for domain in ("", "com.microsoft."):
        yield case(f"{domain}QuantizeLinear", image, scale, zero).but(slack=ONE_STEP)
        yield case(f"{domain}DequantizeLinear", codes, scale, zero)
    yield case("QuantizeLinear", image, scales, zeros, axis=1).but(slack=ONE_STEP)
    yield case("DequantizeLinear", codes, scales, zeros, axis=1)
    yield case("DequantizeLinear", weights.of("int8"), w(512 * n, 32), axis=1, block_size=32)
    yield case("DynamicQuantizeLinear", image).but(results=3, slack=ONE_STEP)
    one, out = (codes, scale, zero), (0.04, zero)
    quantised = [case(f"com.microsoft.QLinear{op}", *one, *one, *out) for op in ("Add", "Mul")]
    quantised += [case(f"com.microsoft.QLinear{op}", *one, *out) for op in ("Sigmoid", "LeakyRelu")]
    quantised += [
        case("com.microsoft.QLinearSoftmax", *one, 1 / 256, np.uint8(0), axis=-1, opset=13),
        case("com.microsoft.QLinearGlobalAveragePool", *one, *out, channels_last=0),
        case("com.microsoft.QLinearAveragePool", *one, *out, kernel_shape=[2, 2], strides=[2, 2]),
        case("com.microsoft.QLinearWhere", image.of("bool"), *one, *one, *out),
        case("com.microsoft.QLinearConcat", *out, *one, *one, axis=1),
    ]
    yield from (each.but(slack=ONE_STEP) for each in quantised)
    yield case("Pack", weights.of("uint8").within(0, 16), bits=4).but(opset=29)
    yield case("Unpack", weights.of("uint8"), 2048, bits=4).but(opset=29)
    blocks = x(16_384 * n * 18).of("uint8").within(0, 60)
    yield case("DequantizePacked", blocks, format="gguf:q4_0", shape=[512 * n, 1024]).but(opset=29)


def generators(n: int) -> Cases:
    shape = [n, 4, 128, 128]
    drawn = [case(op, shape=shape) for op in ("RandomNormal", "RandomUniform")]
    drawn += [case(op, x(*shape)) for op in ("RandomNormalLike", "RandomUniformLike")]
    drawn += [case("Bernoulli", x(*shape).within(0, 1)), case("Multinomial", x(n, 50_000))]
    drawn += [case("Dropout", x(*shape), 0.1, True).but(note="training")]
    yield from (each.but(slack=None) for each in drawn)
