"""The cases of matrix multiplications, attention and recurrent layers."""

from typing import Any

import numpy as np

from bench.operators.case import Cases, case, index, w, x
from bench.operators.elements import ONE_STEP

ROUNDED_ACTIVATIONS = 0.2
"""An activation that is quantised on the way may round the other way."""


def matrices(n: int) -> Cases:
    tokens, weights = x(128 * n, 768), w(768, 768)
    pairs = [(tokens, weights), (x(1, 768), w(768, 768 * n)), (x(8, 768), w(768, 768 * n))]
    pairs += [(x(256 * n, 256), x(256, 256)), (x(1, 768), x(768, 768 * n)), (x(16, 768), x(768, 768 * n))]
    pairs += [(x(12 * n, 128, 64), x(12 * n, 64, 128)), (x(12 * n, 1, 64), x(12 * n, 64, 512))]
    pairs += [(x(2000 * n, 384), x(384)), (x(2000 * n, 256), w(256, 2)), (x(50_000 * n, 3), w(3, 3))]
    pairs += [(x(5000 * n, 4, 4), x(5000 * n, 4, 4)), (x(256 * n, 26, 32), x(256 * n, 32, 26))]
    pairs += [(x(16, 20_000 * n), x(20_000 * n, 16)), (x(512 * n, 1), x(1, 512)), (x(4, 4), x(4, 50_000 * n))]
    pairs += [(x(256 * n, 256).of(dtype), x(256, 256).of(dtype)) for dtype in ("float64", "int32", "int64")]
    pairs += [
        (x(1000 * n, 256).of("float64"), x(256).of("float64")),
        (x(512 * n, 512).of("float64"), x(512, 2).of("float64")),
        (tokens.of("float16"), weights.of("float16")),
    ]
    yield from (case("MatMul", a, b) for a, b in pairs)
    yield case("Gemm", tokens, weights, w(768), transB=1)
    yield case("Gemm", x(1, 2048), w(1000 * n, 2048), w(1000 * n), transB=1)
    yield case("Gemm", x(128, 512 * n), x(128, 512), transA=1)
    yield case("Gemm", x(64 * n, 512), x(512, 512), transB=1)
    yield case("Gemm", x(1, 512).of("float64"), x(512 * n, 512).of("float64"), transB=1)
    yield case("com.microsoft.FusedGemm", tokens, weights, w(768), activation="Relu")
    heads = x(n, 12, 128, 64)
    yield case("com.microsoft.FusedMatMul", heads, heads, transB=1, alpha=0.125)
    yield case("Einsum", heads, heads, equation="bhqd,bhkd->bhqk")
    yield case("Einsum", x(n, 100, 256), x(n, 256, 40, 40), equation="bqc,bchw->bqhw")
    yield case("Einsum", x(512 * n, 384), x(512 * n, 384), equation="ij,ij->i")
    yield case("Einsum", x(2048 * n), x(64), equation="i,j->ij")
    yield case("GroupedMatMul", x(64 * n, 256), w(8, 256, 512), index(8, 64 * n, 2)).but(opset=29)
    yield case("Det", x(2000 * n, 3, 3))
    yield case("Det", x(n, 64, 64).made_by(lambda rng: np.eye(64) + rng.normal(0, 0.05, (n, 64, 64))))


def quantised_matrices(n: int) -> Cases:
    tokens = x(128 * n, 768)
    codes, weights = tokens.of("uint8"), w(768, 768).of("int8").within(-60, 60)
    zero, none = np.uint8(50), np.int8(0)
    yield case("MatMulInteger", codes, weights, zero)
    yield case("MatMulInteger", x(12 * n, 128, 64).of("uint8"), x(12 * n, 64, 128).of("uint8"), zero, zero)
    yield case("QLinearMatMul", codes, 0.02, zero, weights, 0.01, none, 0.2, zero).but(slack=ONE_STEP)
    yield case("com.microsoft.QGemm", codes, 0.02, zero, weights, 0.01, none)
    yield case("com.microsoft.MatMulIntegerToFloat", codes, weights, 0.02, 0.01, zero)
    yield case("com.microsoft.DynamicQuantizeMatMul", tokens, weights, 0.001).but(slack=ROUNDED_ACTIVATIONS)
    for rows, columns in ((128 * n, 768), (1, 2048 * n)):
        blocks = w(columns, 24, 16).of("uint8").within(0, 256), w(columns, 24).within(0.001, 0.01)
        yield case("com.microsoft.MatMulNBits", x(rows, 768), *blocks, K=768, N=columns, block_size=32)


def attention(n: int) -> Cases:
    heads, tokens, cache = x(n, 12, 128, 64), x(n, 128, 384), x(n, 4, 1024, 64)
    yield case("Attention", heads, heads, heads).but(opset=23)
    yield case("Attention", *[x(n, 4, 512, 32)] * 3, is_causal=1).but(opset=23)
    yield case("Attention", x(n, 12, 1, 64), cache, cache).but(opset=23)
    yield case("Attention", x(n, 8, 7, 16), *[x(n, 8, 1024, 16)] * 2).but(opset=23)
    yield case("ai.onnx.preview.FlexAttention", heads, heads, heads).but(opset=23)
    yield case("com.microsoft.MultiHeadAttention", tokens, tokens, tokens, num_heads=12)
    yield case("com.microsoft.Attention", tokens, w(384, 1152), w(1152), num_heads=12)
    codes = tokens.of("uint8"), w(384, 1152).of("int8").within(-60, 60), w(1152), 0.02, 0.001
    yield case("com.microsoft.QAttention", *codes, None, np.uint8(50), num_heads=12)
    shared, lengths = x(n, 128, 128), (np.full(n, 127, np.int32), np.int32(128))
    given = tokens, shared, shared, None, None, *lengths
    yield case("com.microsoft.GroupQueryAttention", *given, num_heads=6, kv_num_heads=2).but(results=3)
    linear = case(
        "LinearAttention", tokens, tokens, tokens, q_num_heads=6, kv_num_heads=6, update_rule="linear"
    )
    yield linear.but(opset=27, results=2)
    turns, places = w(512, 32), index(512, n, 128)
    for flag in (0, 1):
        yield case("RotaryEmbedding", heads, turns, turns, places, interleaved=flag).but(opset=23)
    yield case("com.microsoft.RotaryEmbedding", heads, places, turns, turns)


def recurrent(n: int) -> Cases:
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for batch, width in ((1, 256), (16, 256), (1, 32)):
            weights = w(1, gates * width, width).within(-(width**-0.5), width**-0.5)
            more: dict[str, Any] = {"linear_before_reset": 1} if op == "GRU" else {}
            yield case(op, x(40 * n, batch, width), weights, weights, hidden_size=width, **more)
    codes, scale = w(1, 256, 1024).of("int8").within(-60, 60), ([0.001], np.zeros(1, np.int8))
    given = x(40 * n, 1, 256), codes, codes, *[None] * 5, *scale, *scale
    yield case("com.microsoft.DynamicQuantizeLSTM", *given, hidden_size=256).but(slack=ROUNDED_ACTIVATIONS)
