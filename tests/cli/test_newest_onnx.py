"""The newest operators and the errata, beyond ONNX's node cases, against the reference of the newest onnx."""

import numpy as np
import pytest

from tests.cli.one_node import one_node
from tests.cli.onnx_text import normal
from tests.cli.support import ROOT

F, L = np.float32, np.int64
INF = np.inf

# The elements and the bytes of a block.
GGUF = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18),
    "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


def whole(low, high, *shape, dtype=L):
    return np.random.default_rng(1).integers(low, high, shape, dtype, endpoint=True)


def any_of(dtype, *shape):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def attention_cases():
    q, k, v = normal(3, 4, 2, 8), normal(3, 2, 6, 8, seed=1), normal(3, 2, 6, 5, seed=2)
    cache = (q, k, v, None, None, None, L([4, 1, 6]))
    yield "causal over a fixed cache", one_node("Attention", 24, *cache, is_causal=1)
    yield (
        "window over a fixed cache",
        one_node("Attention", 25, *cache, left_window_size=1, right_window_size=0),
    )
    yield "window past the keys", one_node("Attention", 25, k, q[:, :2], q[:, :2], left_window_size=1)
    yield "window of the largest size", one_node("Attention", 25, q, k, v, right_window_size=2**63 - 1)


def packing_cases():
    groupings = [{"bits": bits} for bits in (1, 3, 7, 8)]
    groupings += [{"radix": r, "group_size": g} for r, g in ((3, 5), (5, 1), (3, 39), (255, 7), (2, 62))]
    for grouping in groupings:
        radix, size = grouping.get("radix") or 2 ** grouping["bits"], grouping.get("group_size", 1)
        width = (radix**size - 1).bit_length()
        codes = whole(0, radix - 1, 2, 131, 3, dtype=np.uint8)
        for word, number in ((np.dtype("<u1"), 2), (np.dtype("<u4"), 12)):
            yield (
                f"pack {grouping} {word}",
                one_node("Pack", 29, codes, axis=1, output_type=number, **grouping),
            )
            stream = sum(
                int(code) * radix ** (k % size) << (k // size * width)
                for k, code in enumerate(codes[0, :, 0])
            )
            words = -(-(-(-131 // size) * width) // (8 * word.itemsize))
            packed = np.frombuffer(stream.to_bytes(words * word.itemsize, "little"), word)[:, None]
            yield f"unpack {grouping} {word}", one_node("Unpack", 29, packed, L(131), axis=0, **grouping)


def gguf_cases():
    for name, (elements, size) in GGUF.items():
        blocks = any_of(np.uint8, 48 * size)
        yield name, one_node("DequantizePacked", 29, blocks, format=f"gguf:{name}", shape=[24, 2 * elements])


def integer_cases():
    for dtype in (np.int8, np.int16, np.int32, np.int64):
        counts = np.arange(-2, 67).astype(dtype)
        for direction in ("LEFT", "RIGHT"):
            shift = one_node("BitShift", 28, any_of(dtype, 5, 1), counts, direction=direction)
            yield f"{direction} {dtype.__name__}", shift
    for dtype in (np.int8, np.uint8, np.int64, np.uint64):
        mean = one_node(
            "ScatterND",
            29,
            any_of(dtype, 6, 4),
            whole(-4, 1, 20, 1),
            any_of(dtype, 21, 4)[1:],
            reduction="mean",
        )
        yield f"mean of {dtype.__name__}", mean


def float_cases():
    for dtype in (np.float32, np.float64):
        sizes = np.geomspace(1e-30, 1e30, 241)
        numbers = np.concatenate([sizes, -sizes, [0, -0.0, -1, INF, -INF, np.nan]]).astype(dtype)
        for op in ("Log1p", "Expm1"):
            yield f"{op} {dtype.__name__}", one_node(op, 29, numbers)
        yield f"Mod {dtype.__name__}", one_node("Mod", 28, numbers[::-7, None], numbers[::-3])
        gaps = np.stack([np.zeros(40), -np.arange(40), -np.arange(40) - 1], 1).astype(dtype)
        yield (
            f"LogSoftmax {dtype.__name__}",
            one_node("LogSoftmax", 13, np.pad(gaps, [(0, 0), (0, 34)], "edge")),
        )
        rising = (normal(1000, 2) + np.arange(1000)[:, None] * [1, -1] - 500.5).astype(dtype)
        yield f"LogCumSumExp {dtype.__name__}", one_node("LogCumSumExp", 29, rising)
    huge = F([3e38, 3e38, 1, -INF])
    yield (
        "mean of huge floats",
        one_node("ScatterElements", 29, huge, L([0, 0, 2, 3]), huge, reduction="mean"),
    )
    yield "MVN over all axes", one_node("MeanVarianceNormalization", 29, normal(2, 3), axes=[], epsilon=0.5)
    yield "Einsum sorts capitals first", one_node("Einsum", 28, normal(2, 3), normal(3, 4), equation="aj,jB")
    for tokens in (1, 9):
        chosen = whole(0, 4, tokens, 2)
        grouped = one_node(
            "GroupedMatMul", 29, normal(tokens, 6), normal(5, 3, 6), chosen, normal(5, 3), transB=1
        )
        yield f"GroupedMatMul of {tokens}", grouped


def window_cases():
    image = normal(1, 2, 6, 8)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "pads": [1, 0, 1, 0]}
    for counts in (0, 1):
        yield (
            f"overhanging average {counts}",
            one_node("AveragePool", 22, image, count_include_pad=counts, **pool),
        )
    for mode in ("SAME_UPPER", "SAME_LOWER"):
        for kernel, strides in (([1, 1], [2, 3]), ([2, 3], [5, 2])):
            spread = one_node(
                "ConvTranspose", 22, image, normal(2, 3, *kernel), normal(3), strides=strides, auto_pad=mode
            )
            yield f"ConvTranspose {mode} {kernel}", spread
    unpool = one_node(
        "MaxUnpool",
        22,
        F([[[5, 6], [7, 8]]]),
        L([[[1, 3], [5, 8]]]),
        L([1, 2, 5]),
        kernel_shape=[2],
        strides=[2],
    )
    yield "MaxUnpool to a larger shape", unpool
    for mode in ("linear", "cubic", "nearest"):
        corners = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
        yield f"align_corners {mode}", one_node("Resize", 19, image, None, F([1, 1, 0.7, 1.3]), **corners)
    yield "Pad that cuts off everything", one_node("Pad", 25, normal(5, 2), L([-7, 1, 4, 0]), F(3))
    boxes, nothing = F([[[0, 0, 1, 1], [2, 2, 3, 3]]]), F([])
    yield (
        "NMS with empty limits",
        one_node("NonMaxSuppression", 11, boxes, F([[[1, 2]]]), L([5]), nothing, nothing),
    )


KINDS = (attention_cases, packing_cases, gguf_cases, integer_cases, float_cases, window_cases)
CASES = {name: case for kind in KINDS for name, case in kind()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, newest_onnx):
    """Holds the model, the inputs and the reference's results of each case."""
    folder = tmp_path_factory.mktemp("newest")
    for name, case in CASES.items():
        case.save(folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **case.inputs)
    newest_onnx(ROOT / "tests/conformance/operators/reference.py", folder)
    return folder


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_the_newest_reference(outputs, folder, name, level):
    case = CASES[name]
    got = outputs(folder / f"{name}.onnx", level, **case.inputs)["y0"]
    wanted = np.load(folder / f"{name}.wanted.npz")["y0"]
    op = case.model.graph.node[0].op_type
    if op in ("DequantizePacked", "Mod") or wanted.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, strict=True)
    else:
        # Only a sum of terms of both signs may be further off than its own size allows.
        cancels = op not in ("Log1p", "Expm1", "LogSoftmax", "ScatterElements")
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5 if cancels else 0, strict=True)
    if op in ("Log1p", "Expm1", "Mod"):
        np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


BYTES = np.zeros(18, np.uint8)
HEADS = {"q_num_heads": 2, "kv_num_heads": 1, "v_num_heads": 2, "update_rule": "linear"}


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            one_node("Attention", 25, *[normal(1, 1, 2, 2)] * 3, left_window_size=-2),
            "left_window_size must be",
        ),
        (one_node("BitShift", 27, L([1]), L([1]), direction="LEFT"), "is int64"),
        (one_node("CausalConvWithState", 29, normal(1, 1, 3), normal(1, 1, 2), dilation=0), "at least 1"),
        (one_node("DequantizePacked", 29, BYTES, format="gguf:iq2_xs", shape=[256]), "is not supported"),
        (one_node("DequantizePacked", 29, BYTES, format="gguf:q4_0", shape=[2, 16]), "multiple of 32"),
        (one_node("DequantizePacked", 29, BYTES, format="gguf:q4_0", shape=[64]), "the shape [36]"),
        (one_node("Gemm", 28, normal(2, 2, 2), normal(2, 2)), "A must have 2 dimensions"),
        (one_node("LinearAttention", 29, *[normal(1, 2, 4)] * 3, **HEADS), "must equal kv_num_heads"),
        (one_node("Mod", 27, F([1]), F([2])), "before opset 28"),
        (one_node("Pack", 29, BYTES, bits=2, radix=3, group_size=5), "give either"),
        (one_node("Pack", 29, BYTES, radix=2, group_size=63), "does not fit in 63 bits"),
        (one_node("ScatterND", 28, F([1]), L([[0]]), F([1]), reduction="mean"), 'not "mean"'),
        (one_node("SwiGLU", 28, normal(2, 2), normal(2)), "must have the shape"),
        (one_node("Unpack", 29, BYTES, L(5), bits=4), "needs the size 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.model.graph.node[0].op_type,
)
def test_a_node_that_the_specification_forbids_is_refused(refusal, tmp_path, case, words):
    np.savez(tmp_path / "given.npz", **case.inputs)
    assert words in refusal(case.save(tmp_path / "model.onnx"), "--load-inputs", tmp_path / "given.npz")


@pytest.mark.parametrize("index", [-1, 3])
def test_a_group_that_does_not_exist_fails_the_run(graphrun, tmp_path, index):
    case = one_node("GroupedMatMul", 29, normal(1, 2), normal(3, 2, 2), L([[0]]))
    said = graphrun("run", case.save(tmp_path / "model.onnx"), f"--input=x2=[[{index}]]", status=1).stderr
    assert f"index {index}" in said
