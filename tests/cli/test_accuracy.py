"""Holds each result to float64 by a bound of its own, which a large value elsewhere does not widen."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cli.awkward import DATA, WEIGHTS, every_kind_of_data, mixed_weights
from tests.cli.fake_gpu import ON_GPU
from tests.cli.support import all_reduce, body, every_level, graph, having, node

ROUNDING = 2.0**-24
CONVOLUTION_BOUND = 2.0**-16
"""docs/reference/accuracy.md promises this share of the sum of the magnitudes of a result's terms."""


def op(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), output.split(), name=output.split()[0], **attributes)


@pytest.fixture
def model(tmp_path):
    """model(nodes, x, results, **constants) saves an ONNX file whose one input is like x."""

    def save(nodes, x, results, opset=23, **constants):
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        whole = helper.make_graph(
            nodes,
            "accuracy",
            [helper.make_tensor_value_info("x", dtype, x.shape)],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
        )
        onnx.save(
            helper.make_model(whole, opset_imports=[helper.make_opsetid("", opset)]), tmp_path / "m.onnx"
        )
        return tmp_path / "m.onnx"

    return save


def assert_within(got, want, bound, what):
    """The batch's entries are the kinds of DATA."""
    wrong = ~(np.abs(got - want) <= bound)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0])
        pytest.fail(f"{what} of {list(DATA)[at[0]]} data at {at}: {got[at]}, not {want[at]} +- {bound[at]}")


# ---- Convolutions


def convolve(x, w, pad):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, w.astype(np.float64), optimize=True)


def check_convolution(got, x, w, bias, pad):
    sums, terms = convolve(x, w, pad), convolve(np.abs(x), np.abs(w), pad)
    want = sums + bias[:, None, None]
    # Where all the terms are 0, so is the bound, and the result is the bias. The last part is for underflow.
    bound = np.where(terms > 0, CONVOLUTION_BOUND * terms + ROUNDING * np.abs(want) + 1e-41, 0)
    assert_within(got, want, bound, "Conv")
    whole_data = np.all(x == np.round(x), (1, 2, 3)) & np.all(np.abs(x) < 10, (1, 2, 3))
    whole_filters = np.all(64 * w == np.round(64 * w), (1, 2, 3))
    exact = np.ix_(whole_data, whole_filters)
    np.testing.assert_array_equal(got[exact], want[exact].astype(np.float32))


@pytest.mark.parametrize("isa", ["", "avx2", "baseline"])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "pad", "tile"),
    [(64, 64, 24, 1, 4), (61, 77, 17, 0, 4), (96, 80, 14, 2, 4), (128, 128, 2, 1, 2), (125, 110, 1, 2, 4)],
)
def test_winograd_keeps_each_result_within_the_bound_of_its_own_window(
    model, outputs, explain, monkeypatch, isa, channels, filters, side, pad, tile
):
    if isa:
        monkeypatch.setenv("GRAPHRUN_MAX_ISA", isa)
    rng = np.random.default_rng([channels, len(isa)])
    x = every_kind_of_data(rng, (channels, side, side))
    x = np.concatenate([x, x]) if side < 4 else x
    w = mixed_weights(rng, (filters, channels, 3, 3)).astype(np.float32)
    bias = (rng.normal(size=filters) * rng.integers(0, 2, filters)).astype(np.float32)
    path = model([op("Conv", "x w b", "y", pads=[pad] * 4)], x, ["y"], w=w, b=bias)
    assert f"tiles of {tile}x{tile}" in having(explain(path)["decisions"], action="winograd")[0]["detail"]
    got = outputs(path, x=x)["y"]
    check_convolution(got[: len(DATA)], x[: len(DATA)], w, bias, pad)
    np.testing.assert_array_equal(outputs(path, "--threads=1", x=x)["y"], got)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("equal sizes", "fewer-products"),
        ("tiny", "fewer-products"),
        ("positive", "one-sign"),
        ("whole", "quantized-weights"),
        ("sixty-fourths", "quantized-weights"),
        ("zero at a tap", "uneven-weights"),
        ("one channel", "uneven-weights"),
        ("centre-heavy", "uneven-weights"),
    ],
)
def test_the_weights_decide_whether_winograd_is_planned(model, outputs, explain, kind, reason):
    rng = np.random.default_rng(len(kind))
    x = every_kind_of_data(rng, (32, 20, 20))
    w = WEIGHTS[kind](rng, (32, 32, 3, 3)).astype(np.float32)
    path = model([op("Conv", "x w", "y", pads=[1] * 4)], x, ["y"], w=w)
    assert [entry["reason"] for entry in having(explain(path)["decisions"], **{"pass": "winograd"})] == [
        reason
    ]
    check_convolution(outputs(path, x=x)["y"], x, w, np.zeros(32), 1)


@pytest.mark.parametrize("channels", [64, 128])
@pytest.mark.parametrize("same_kernel", [False, True])
def test_winograd_keeps_the_bound_where_the_channels_terms_add_up(
    model, outputs, explain, channels, same_kernel
):
    rng = np.random.default_rng(channels)
    signs = rng.choice([-1, 1], (1, channels, 1, 1))
    x = (signs * np.exp(rng.normal(0, [[[[0.3]]], [[[1]]], [[[1.5]]]], (3, 1, 24, 24)))).astype(np.float32)
    kernels = np.abs(rng.normal(size=(64, channels, 3, 3)))
    if same_kernel:
        kernels = (0.3 + kernels[:, :1]) * rng.choice([-1, 1], (64, 1, 3, 3))
    w = (kernels * signs * rng.uniform(1, 1.5, signs.shape)).astype(np.float32)
    path = model([op("Conv", "x w", "y", pads=[1] * 4)], x, ["y"], w=w)
    assert having(explain(path)["decisions"], action="winograd")
    check_convolution(outputs(path, x=x)["y"], x, w, np.zeros(64), 1)


@pytest.mark.parametrize("live_share", [0.02, 0.3])
def test_winograd_keeps_the_bound_where_most_channels_are_zero(model, outputs, explain, live_share):
    rng = np.random.default_rng(0)
    x = every_kind_of_data(rng, (256, 12, 12)) * (rng.random((256, 1, 1)) < live_share)
    w = mixed_weights(rng, (64, 256, 3, 3)).astype(np.float32)
    path = model([op("Conv", "x w", "y", pads=[1] * 4)], x, ["y"], w=w)
    assert having(explain(path)["decisions"], action="winograd")
    check_convolution(outputs(path, x=x)["y"], x, w, np.zeros(64), 1)


def test_winograd_reads_weights_that_are_stored_in_another_order(model, outputs, explain):
    rng = np.random.default_rng(3)
    x, w = every_kind_of_data(rng, (64, 12, 12)), mixed_weights(rng, (80, 64, 3, 3)).astype(np.float32)
    nodes = [op("Transpose", "stored", "w", perm=[3, 2, 0, 1]), op("Conv", "x w", "y", pads=[1] * 4)]
    path = model(nodes, x, ["y"], stored=w.transpose(2, 3, 1, 0).copy())
    assert having(explain(path)["decisions"], action="winograd")
    check_convolution(outputs(path, x=x)["y"], x, w, np.zeros(80), 1)


@pytest.mark.parametrize("weight_scale", [2**-6, 0.0123])
def test_a_convolution_between_quantizing_nodes_is_direct(model, outputs, weight_scale):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 32, 32, 32), np.uint8), rng.integers(-127, 128, (32, 32, 3, 3), np.int8)
    nodes = [
        op("DequantizeLinear", "x sx middle", "a"),
        op("DequantizeLinear", "w sw", "b"),
        op("Conv", "a b", "c", pads=[1] * 4),
        op("QuantizeLinear", "c sy middle", "y"),
    ]
    scales = {"sx": np.float32(2**-4), "sw": np.float32(weight_scale), "sy": np.float32(2)}
    path = model(nodes, x, ["y"], w=w, middle=np.uint8(128), **scales)
    want = outputs(path, "--disable-pass=winograd", x=x)["y"]
    if weight_scale == 2**-6:
        want = np.clip(np.rint(convolve(x - 128.0, w, 1) / 2048) + 128, 0, 255)
    np.testing.assert_array_equal(outputs(path, x=x)["y"], want)


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (5, 1), (3, 24), (3, 6), (3, 2)])
def test_the_other_convolutions_keep_the_same_bound(model, outputs, size, groups):
    rng = np.random.default_rng(size + groups)
    x = every_kind_of_data(rng, (24, 13, 13))
    w = mixed_weights(rng, (24, 24 // groups, size, size)).astype(np.float32)
    path = model([op("Conv", "x w", "y", pads=[size // 2] * 4, group=groups)], x, ["y"], w=w)
    dense = np.zeros((24, groups, *w.shape[1:]), np.float32)
    dense[np.arange(24), np.arange(24) * groups // 24] = w
    check_convolution(outputs(path, x=x)["y"], x, dense.reshape(24, 24, size, size), np.zeros(24), size // 2)


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "pad"),
    [(3, 2, 1, 1), (3, 2, 1, 2), (1, 2, 1, 0), (2, 3, 1, 0), (3, 2, 3, 1)],
)
def test_a_transposed_convolution_keeps_an_infinity_to_its_window(
    model, outputs, size, stride, dilation, pad
):
    rng = np.random.default_rng(size)
    x, w = (
        rng.normal(size=(2, 4, 6, 6)).astype(np.float32),
        rng.normal(size=(4, 3, size, size)).astype(np.float32),
    )
    x[1, 2, 3, 2] = np.inf
    bias = rng.normal(size=3).astype(np.float32)
    length = 5 * stride + (size - 1) * dilation + 1
    want = np.zeros((2, 3, length, length)) + bias[:, None, None]
    for i, j in itertools.product(range(size), repeat=2):
        window = want[:, :, i * dilation :: stride, j * dilation :: stride][:, :, :6, :6]
        window += np.einsum("nchw,cf->nfhw", x.astype(np.float64), w[:, :, i, j])
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    got = outputs(model([op("ConvTranspose", "x w b", "y", **attributes)], x, ["y"], w=w, b=bias), x=x)["y"]
    np.testing.assert_allclose(got, want[:, :, pad : length - pad, pad : length - pad], 1e-5, 1e-5)


# ---- Normalisations

CHANNELS, SIDE, EPSILON = 6, 23, float(np.float32(1e-12))


def statistics(x, axes):
    """The data less its mean, the mean of the magnitudes of that, and the variance."""
    centered = x.astype(np.longdouble)
    for _ in range(2):
        centered = centered - centered.mean(axes, keepdims=True)
    return centered, np.abs(centered).mean(axes, keepdims=True), (centered**2).mean(axes, keepdims=True)


def check_normalized(got, x, axes, scale, shift, what, rounds_its_mean=False):
    """A spelled-out formula may be off by the rounding of its stored mean, unless the row is constant."""
    rounding = np.finfo(x.dtype).eps / 2
    centered, spread, variance = statistics(x, axes)
    factor = scale / (np.sqrt(variance) + 1e-9 if what == "mvn" else np.sqrt(variance + EPSILON))
    want = centered * factor + shift
    error = 16 * rounding * (np.abs(centered) + spread)
    if rounds_its_mean:
        missed = rounding * np.abs(x.astype(np.float64).mean(axes, keepdims=True))
        error = error + missed + np.abs(centered) * missed**2 / (variance + EPSILON)
    bound = np.where(spread > 0, error * np.abs(factor) + rounding * np.abs(want) + 1e-44, 0)
    assert_within(got.reshape(x.shape), want, bound, what)


def whole_normalizations(rng, dtype):
    """The nodes, their constants, and a function that checks their results."""
    by_row, by_channel = (
        rng.normal(size=(2, SIDE)).astype(dtype),
        rng.normal(size=(2, CHANNELS)).astype(dtype),
    )
    nodes = [
        op("LayerNormalization", "x row_scale row_shift", "layer", epsilon=EPSILON),
        op("LayerNormalization", "x one", "image", epsilon=EPSILON, axis=1),
        op("InstanceNormalization", "x scale shift", "instance", epsilon=EPSILON),
        op("GroupNormalization", "x ones zeros", "group", epsilon=EPSILON, num_groups=2),
        op("MeanVarianceNormalization", "x", "mvn", axes=[1, 3]),
        op("Transpose", "x", "swapped", perm=[1, 0, 2, 3]),
        op(
            "BatchNormalization",
            "swapped k k k k",
            "batch new_mean new_var",
            epsilon=EPSILON,
            training_mode=1,
        ),
    ]
    constants = {
        "row_scale": by_row[0],
        "row_shift": by_row[1],
        "scale": by_channel[0],
        "shift": by_channel[1],
    }
    constants |= {
        "one": np.ones(1, dtype),
        "ones": np.ones(CHANNELS, dtype),
        "zeros": np.zeros(CHANNELS, dtype),
    }
    constants["k"] = np.full(len(DATA), 0.5, dtype)

    def check(got, x):
        check_normalized(got["layer"], x, 3, *by_row, "layer")
        check_normalized(got["image"], x, (1, 2, 3), 1, 0, "image")
        check_normalized(got["instance"], x, (2, 3), *by_channel[:, :, None, None], "instance")
        check_normalized(got["group"], x.reshape(len(x), 2, -1), 2, 1, 0, "group")
        check_normalized(got["mvn"], x, (1, 3), 1, 0, "mvn")
        check_normalized(got["batch"].swapaxes(0, 1), x, (1, 2, 3), 0.5, 0.5, "batch")

    return nodes, ["layer", "image", "instance", "group", "mvn", "batch"], constants, check


def spelled_out(name, axes):
    mean = ("GlobalAveragePool", "") if axes == (2, 3) else ("ReduceMean", f" {name}_axes")
    steps = [
        (mean[0], "x" + mean[1], "mean"),
        ("Sub", "x @mean", "centered"),
        ("Pow", "@centered two", "square"),
        (mean[0], "@square" + mean[1], "variance"),
        ("Add", "@variance epsilon", "safe"),
        ("Pow", "@safe half", "deviation"),
        ("Div", "@centered @deviation", ""),
    ]
    return [op(kind, inputs.replace("@", name), name + output) for kind, inputs, output in steps]


def spelled_normalizations(_, dtype):
    forms = {"last": (3,), "channels": (1,), "pooled": (2, 3), "apart": (1, 3)}
    nodes = [step for name, axes in forms.items() for step in spelled_out(name, axes)]
    constants = {f"{name}_axes": np.array(axes) for name, axes in forms.items()}
    constants |= {"two": dtype(2), "half": dtype(0.5), "epsilon": dtype(EPSILON)}

    def check(got, x):
        for name, axes in forms.items():
            check_normalized(got[name], x, axes, 1, 0, name, rounds_its_mean=True)

    return nodes, list(forms), constants, check


def normalization_case(model, kind, dtype, seed):
    rng = np.random.default_rng(seed)
    x = every_kind_of_data(rng, (CHANNELS, SIDE, SIDE)).astype(dtype) * dtype(1.1)
    if kind is spelled_normalizations:
        x = x.clip(-1e18, 1e18)  # The graph's own squares must fit its type.
    nodes, results, constants, check = kind(rng, dtype)
    return model(nodes, x, results, **constants), x, check


every_normalization = pytest.mark.parametrize("kind", [whole_normalizations, spelled_normalizations])
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@every_level
@both_widths
@every_normalization
def test_normalizations_keep_each_result_within_its_own_bound(model, outputs, kind, dtype, level):
    for seed in range(3):
        path, x, check = normalization_case(model, kind, dtype, seed)
        check(outputs(path, level, x=x), x)


@both_widths
@every_normalization
def test_generated_gpu_kernels_keep_the_same_bounds(model, fake_gpus, tmp_path, kind, dtype):
    path, x, check = normalization_case(model, kind, dtype, 3)
    np.savez(tmp_path / "x.npz", x=x)
    fake_gpus("run", path, *ON_GPU, "--load-inputs", tmp_path / "x.npz", "--save-outputs", tmp_path / "y.npz")
    check(np.load(tmp_path / "y.npz"), x)


@both_widths
def test_a_spelled_out_layer_norm_is_still_recognized(model, explain, dtype):
    path, _, _ = normalization_case(model, spelled_normalizations, dtype, 0)
    assert having(explain(path)["decisions"], node="last", action="recognized", reason="layer-norm")


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("step", ["Div total count", "Mul total share", "Mul share total"])
def test_a_sum_over_its_count_is_as_exact_as_a_mean(model, outputs, step, axis):
    x = np.random.default_rng(0).uniform(0, 2000, (64, 1, 1)).astype(np.float32) * np.ones((7, 7), np.float32)
    nodes = [op("ReduceSum", "x axes", "total", keepdims=axis - 1), op(*step.split(maxsplit=1), "y")]
    path = model(nodes, x, ["y"], axes=np.array([axis]), count=np.float32(7), share=np.float32(1 / 7))
    np.testing.assert_array_equal(outputs(path, x=x)["y"], x.max(axis, keepdims=axis == 2), strict=True)


def test_the_layer_norm_that_keras_writes_keeps_its_digits(model, outputs):
    rng = np.random.default_rng(0)
    x = every_kind_of_data(rng, (CHANNELS, SIDE, SIDE))
    scale, shift = rng.normal(size=(2, SIDE)).astype(np.float32)
    steps = "ReduceMean x axes mean; Sub x mean d; Mul d d q; ReduceMean q axes v; Add v e safe; Sqrt safe s"
    steps += "; Reciprocal s i; Mul i g f; Mul x f a; Mul mean f mf; Sub b mf o; Add a o y"
    nodes = [op(kind, " ".join(given), made) for kind, *given, made in map(str.split, steps.split(";"))]
    path = model(nodes, x, ["y"], axes=np.array([3]), e=np.float32(EPSILON), g=scale, b=shift)
    check_normalized(outputs(path, x=x)["y"], x, 3, scale, shift, "keras")


def test_a_mean_of_float64_numbers_that_cancel_or_overflow_is_numpys(model, outputs):
    x = np.array([[1e17, -1e17, 3], [1e10, -1e10, 3e-7], [1, 2, 4], [1e308, -1e308, -1e308], [1e308] * 3])
    with np.errstate(over="ignore"):
        want = x.mean(1, keepdims=True)
    path = model([op("ReduceMean", "x axes", "y")], x, ["y"], axes=np.array([1]))
    np.testing.assert_array_equal(outputs(path, x=x)["y"], want)


def test_a_pooled_norm_is_right_where_its_squares_would_overflow(model, outputs):
    x = np.float32([[[3, 4]]]) * np.float32(2**70)
    assert outputs(model([op("LpPool", "x", "y", kernel_shape=[2])], x, ["y"]), x=x)["y"] == 5 * 2.0**70


@pytest.mark.parametrize("constant_input", [False, True])
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_norms_of_huge_and_tiny_rows_neither_overflow_nor_underflow(model, outputs, size, constant_input):
    x = np.random.default_rng(0).normal(0, size, (3, 40)).astype(np.float32)
    source = "fixed" if constant_input else "x"
    nodes = [
        op("RMSNormalization", f"{source} one", "rms", epsilon=0.0),
        op("LpNormalization", source, "unit"),
    ]
    got = outputs(model(nodes, x, ["rms", "unit"], one=np.ones(40, np.float32), fixed=x), x=x)
    unit = x / np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    np.testing.assert_allclose(got["unit"], unit, 8 * ROUNDING)
    np.testing.assert_allclose(got["rms"], unit * 40**0.5, 8 * ROUNDING)


@pytest.mark.parametrize("sign", [-1, 0, 1])
@both_widths
def test_a_norm_is_right_where_its_powers_would_overflow_or_underflow(model, outputs, dtype, sign):
    size = 2.0 ** (sign * (np.finfo(dtype).maxexp - 20))
    x = np.array([[[5, -12], [0, 0], [np.inf, 1]]], dtype) * dtype(size)
    nodes = [op("ReduceL2", "x axes", "two"), op("GlobalLpPool", "x", "ten", p=10)]
    got = outputs(model(nodes, x, ["two", "ten"], axes=np.array([2])), x=x)
    for name, norm in {"two": 13, "ten": (5**10 + 12**10) ** 0.1}.items():
        np.testing.assert_allclose(got[name].ravel(), [norm * size, 0, np.inf], 8 * np.finfo(dtype).eps)


@every_level
@pytest.mark.parametrize("after_a_convolution", [False, True])
def test_batch_normalization_keeps_the_digits_beside_a_large_mean(model, outputs, level, after_a_convolution):
    rng = np.random.default_rng(0)
    mean, variance = np.float32([101325, 5, -3e7]), np.float32([0.25, 2, 900])
    scale, bias = rng.normal(size=(2, 3)).astype(np.float32)
    x = (mean + rng.normal(size=(2, 4, 4, 3)) * np.sqrt(variance)).astype(np.float32)
    x[0, 0, 0] = mean
    scaled = (x.astype(np.float64) - mean) / np.sqrt(variance.astype(np.float64) + np.float32(1e-3)) * scale
    nodes = [op("Conv", "x same", "c") if after_a_convolution else op("Identity", "x", "c")]
    nodes.append(op("BatchNormalization", "c g b m v", "y", epsilon=1e-3))
    same, x = np.eye(3, dtype=np.float32)[:, :, None, None], np.moveaxis(x, 3, 1).copy()
    got = outputs(model(nodes, x, ["y"], same=same, g=scale, b=bias, m=mean, v=variance), level, x=x)["y"]
    bound = np.where(scaled != 0, ROUNDING * (6 * np.abs(scaled) + np.abs(bias)), 0)
    assert np.all(np.abs(np.moveaxis(got, 1, 3) - (scaled + bias)) <= bound)


# ---- Means and powers


def truncated_mean(numbers):
    total = sum(map(int, numbers))
    return abs(total) // len(numbers) * (1 if total > 0 else -1)


@every_level
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_the_mean_of_integers_is_right_where_their_sum_overflows(model, outputs, level, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, (20, 7), dtype, endpoint=True)
    small = rng.integers(max(limits.min, -20), 20, (40, 7), dtype)
    x = np.concatenate([wide, small, np.full((1, 7), limits.min, dtype), np.full((1, 7), limits.max, dtype)])
    path = model([op("ReduceMean", "x axes", "y", keepdims=0)], x, ["y"], axes=np.array([1]))
    got = outputs(path, level, x=x)["y"]
    assert got.dtype == dtype
    assert got.tolist() == [truncated_mean(row) for row in x]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_the_mean_of_the_replicas_integers_does_not_overflow(outputs, dtype):
    x = np.iinfo(dtype).max - np.array([[0, 4], [3, 9]], dtype)
    averaged = body("part", all_reduce("mean", "part", "mean"))
    work = graph(node("y", "Replicate", "x", body=averaged, devices=["cpu:0", "gpu:0"]), x=x)
    assert outputs(work, "--sim-gpus=1")["y"].tolist() == [[truncated_mean(column) for column in x.T]] * 2


@both_widths
def test_a_mean_of_floats_keeps_infinities_and_is_nan_over_nothing(model, outputs, dtype):
    large = np.finfo(np.float32).max
    x = np.array([[np.inf, 1, 2], [-np.inf, 1, 2], [np.inf, -np.inf, 0], [large, large, large]], dtype)
    nodes = [
        op("ReduceMean", "x one", "y"),
        op("Slice", "x one one one", "none"),
        op("ReduceMean", "none one", "z"),
    ]
    got = outputs(model(nodes, x, ["y", "z"], one=np.array([1])), x=x)
    np.testing.assert_array_equal(got["y"].ravel(), [np.inf, -np.inf, np.nan, large])
    np.testing.assert_array_equal(got["z"], np.full((4, 1), np.nan))


def test_a_power_of_one_half_differs_from_a_square_root_as_in_c(outputs):
    x = np.float32([-np.inf, -1, -0.0, 4, np.inf])
    work = graph(node("y", "Pow", "x", 0.5), inputs=[{"name": "x", "dtype": "float32", "shape": [5]}])
    got = outputs(work, x=x)["y"]
    np.testing.assert_array_equal(got, [np.inf, np.nan, 0, 2, np.inf])
    assert not np.signbit(got[2])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_spelled_out_log_softmax_keeps_a_small_logarithm(model, outputs, axis, dtype):
    x = np.random.default_rng(axis).normal(0, 4, (3, 4, 5)).astype(dtype)
    x[1, 1, 1] += 18
    nodes = [op("ReduceMax", "x axes", "top"), op("Sub", "x top", "low"), op("Exp", "low", "e")]
    nodes += [op("ReduceSum", "e axes", "sum"), op("Log", "sum", "log"), op("Sub", "low log", "y")]
    low = x.astype(np.float64) - x.max(axis, keepdims=True)
    want = low - np.log1p(np.where(low < 0, np.exp(low), 0).sum(axis, keepdims=True))
    got = outputs(model(nodes, x, ["y"], axes=np.array([axis])), x=x)["y"]
    np.testing.assert_allclose(got, want, max(np.finfo(dtype).eps, 4e-6), np.finfo(dtype).smallest_subnormal)


def test_a_formula_with_a_constant_that_is_nearly_1_is_not_taken_for_silu(explain):
    def decisions(one):
        steps = (
            node("n", "Neg", "x"),
            node("e", "Exp", "n"),
            node("d", "Add", "e", one),
            node("y", "Div", "x", "d"),
        )
        return having(explain(graph(*steps, x=[1.0, 2.0]))["decisions"], action="recognized")

    assert decisions(1.0)
    assert not decisions(1.0000001)
