"""Operators beyond ONNX's own cases: random uses against a peer, hard numbers, and mistakes."""

import os
import subprocess
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.cli.operator_cases import KINDS, Dice, Fixed, ints, scalar, use
from tests.cli.support import assert_close, every_level, graph, node, repeat

USES = int(os.environ.get("GRAPHRUN_OPERATOR_USES", "12"))


def model_of(uses, opset, symbolic=True):
    """A model of independent nodes, and its inputs. Every other node's sizes are symbolic."""
    nodes, declared, constants, feeds = [], [], [], {}
    for number, one in enumerate(uses):
        names = ["" if value is None else f"x{number}_{k}" for k, value in enumerate(one.inputs)]
        for name, value in zip(names, one.inputs, strict=True):
            if isinstance(value, Fixed):
                constants.append(numpy_helper.from_array(np.asarray(value.value), name))
            elif name:
                feeds[name] = np.asarray(value)
                dims = [
                    f"{name}_{axis}" if symbolic and number % 2 else n
                    for axis, n in enumerate(np.shape(value))
                ]
                dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
                declared.append(helper.make_tensor_value_info(name, dtype, dims))
        while names and not names[-1]:
            names.pop()
        results = [f"y{number}_{k}" for k in range(one.results)]
        domain, _, op = one.op.rpartition(".")
        nodes.append(helper.make_node(op, names, results, f"n{number}", domain=domain, **one.attrs))
    results = [helper.make_empty_tensor_value_info(name) for each in nodes for name in each.output]
    made = helper.make_graph(nodes, "uses", declared, results, constants)
    imports = [
        helper.make_opsetid(name, 1 if name else opset) for name in sorted({"", *(n.domain for n in nodes)})
    ]
    return helper.make_model(made, opset_imports=imports, ir_version=10), feeds


def peer_results(peer, one, opset):
    model, feeds = model_of([one], opset)
    if peer == "reference":
        return ReferenceEvaluator(model).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def summary(one):
    values = (value.value if isinstance(value, Fixed) else value for value in one.inputs)
    inputs = [value if value is None or value.size <= 4 else value.shape for value in values]
    return f"{one.op} of {inputs} with {one.attrs}"


@pytest.fixture
def saved(tmp_path):
    """saved(uses, opset) gives the path of their model, and its inputs."""

    def save(*args, **keys):
        model, feeds = model_of(*args, **keys)
        onnx.save(model, tmp_path / "uses.onnx")
        return tmp_path / "uses.onnx", feeds

    return save


@pytest.fixture
def results(saved, outputs):
    """results(use, *flags) runs one node at the newest opset, and returns the list of its results."""

    def run(one, *flags):
        path, feeds = saved([one], onnx.defs.onnx_opset_version())
        got = outputs(path, *flags, **feeds)
        return [got[f"y0_{k}"] for k in range(one.results)]

    return run


@pytest.mark.parametrize(
    ("make", "opset", "peer"), KINDS, ids=[f"{make.__name__}-{opset}" for make, opset, _ in KINDS]
)
def test_random_uses_give_the_peers_results(saved, outputs, make, opset, peer):
    dice = Dice([zlib.crc32(make.__name__.encode()), opset], opset)
    uses = [make(dice) for _ in range(USES)]
    wanted = [peer_results(peer, one, opset) for one in uses]
    path, feeds = saved(uses, opset)
    for level in ("-O0", "-O2"):
        got = outputs(path, level, **feeds)
        wrong = []
        for number, one in enumerate(uses):
            for k, want in enumerate(wanted[number]):
                value = got[f"y{number}_{k}"]
                right = (value.dtype, value.shape) == (want.dtype, want.shape)
                if want.dtype.kind != "f" or one.op == "BitCast":
                    right = right and value.tobytes() == want.tobytes()
                else:
                    right = right and np.allclose(value, want, 0, 1e-7 + 2e-5 * np.abs(want).max(initial=0))
                if not right:
                    wrong.append(f"result {k} of n{number}: {summary(one)}")
        assert not wrong, "\n".join([level, *wrong])


def test_every_attribute_of_every_version_is_known(graphrun, tmp_path):
    """One node for each version in force from opset 7 on, with all the attributes that ONNX gives it."""
    listed = {line.split()[0] for line in graphrun("ops").stdout.splitlines() if line}
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        nodes = []
        for name in sorted(listed):
            if not onnx.defs.has(name, opset):
                continue
            schema = onnx.defs.get_schema(name, opset)
            simple = all(rule.type != rule.type.GRAPH for rule in schema.attributes.values())
            if simple and (opset == 7 or schema.since_version == opset) and not schema.deprecated:
                inputs = ["x"] * len(schema.inputs)
                nodes.append(
                    node(name.lower(), name, *inputs) | {"attrs": dict.fromkeys(schema.attributes, 1)}
                )
        # Signatures are checked, but the cycle keeps the nodes from being lowered.
        said = graphrun("check", graph(node("x", "Abs", "x"), *nodes) | {"opset": opset}, status=2).stderr
        assert len(said.splitlines()) == 1, said
        assert "it is in a cycle" in said


# ---- Types.


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-2), (np.float64, 1e-4)])
def test_other_floats_give_what_float32_gives(saved, outputs, dtype, tolerance):
    def converted(value, *types):
        if isinstance(value, Fixed) or value is None or value.dtype != np.float32:
            return value
        for each in types:
            value = value.astype(each)
        return value

    for opset in sorted({opset for _, opset, _ in KINDS if opset >= 18}):
        dice = Dice(opset, opset)
        uses = [make(dice) for make, own, _ in KINDS if own == opset for _ in range(3)]
        uses = [one for one in uses if one.op not in ("BitCast", "QuantizeLinear", "GridSample", "Resize")]
        if not uses:
            continue
        for one in uses:
            one.inputs = [
                v.value if isinstance(v, Fixed) and v.value.dtype == np.float32 else v for v in one.inputs
            ]
        runs = []
        for types in ([np.float16, np.float32], [np.float16, dtype]):
            changed = [
                use(u.op, *(converted(v, *types) for v in u.inputs), results=u.results, **u.attrs)
                for u in uses
            ]
            path, feeds = saved(changed, opset)
            runs.append(outputs(path, **feeds))
        assert_close(runs[1], runs[0], tolerance)
        assert all(
            runs[1][name].dtype == dtype for name, value in runs[0].items() if value.dtype == np.float32
        )


def test_integers_are_interpolated_to_the_nearest_that_fits(results):
    x = np.uint8([[0, 0, 255, 255]])
    (exact,) = results(use("Resize", x.astype(np.float32), None, None, ints(1, 9), mode="cubic"))
    (got,) = results(use("Resize", x, None, None, ints(1, 9), mode="cubic"))
    assert exact.min() < 0 < 255 < exact.max()
    np.testing.assert_array_equal(got, np.clip(np.rint(exact), 0, 255).astype(np.uint8), strict=True)


def test_einsum_of_integers_is_exact(results):
    a, b = np.int64([[2**40 + 1, 3]]), np.int64([[5], [-7]])
    np.testing.assert_array_equal(results(use("Einsum", a, b, equation="ij,jk"))[0], a @ b, strict=True)


# ---- Operators that are loops.


def lstm(x, *weights, **attrs):
    return use("LSTM", x, *map(Fixed, weights), results=3, hidden_size=4, **attrs)


def test_a_batch_first_lstm_is_the_transpose_of_the_other(results):
    dice = Dice(0, 14)
    x, weights = dice.floats(5, 3, 2), (dice.floats(2, 16, 2), dice.floats(2, 16, 4))
    y, h, c = peer_results("onnxruntime", lstm(x, *weights, direction="bidirectional"), 14)
    got = results(lstm(x.swapaxes(0, 1), *weights, direction="bidirectional", layout=1))
    assert_close(dict(enumerate(got)), {0: y.transpose(2, 0, 1, 3), 1: h.swapaxes(0, 1), 2: c.swapaxes(0, 1)})


@every_level
@pytest.mark.parametrize("device", ["CPU:0", "GPU:0"])
def test_a_recurrent_layer_runs_inside_a_loop_on_either_device(outputs, level, device):
    x = want = Dice(0, 14).floats(4, 2, 1)
    for _ in range(3):
        want = want.copy()
        for t in range(4):
            want[t] = np.tanh(2 * want[t] + (0.5 * want[t - 1] if t else 0))
    layer = node("y", "RNN", "v", [[[2.0]]], [[[0.5]]], device=device), node("w", "Squeeze", "y", [1])
    loop = repeat("loop", 3, {"v": "x"}, *layer, results=["w"], outputs=["trips", "last"])
    got = outputs(graph(loop, outputs=["last"], x=x), level, "--sim-gpus=1", "--steps=2")
    assert_close(got, {"last": want})


# ---- Chance.


def test_random_choices_have_the_probabilities_that_were_asked_for(results):
    count, chances = 40_000, np.float32([0.1, 0, 0.6, 0.3])
    (flags,) = results(use("Bernoulli", np.tile(chances, (count, 1))))
    np.testing.assert_allclose(flags.mean(axis=0), chances, atol=0.01)
    logits = np.log(chances, where=chances > 0, out=np.full(4, -np.inf, np.float32)) + 3
    (classes,) = results(use("Multinomial", logits[None], sample_size=count))
    np.testing.assert_allclose(np.bincount(classes[0]) / count, chances, atol=0.01)
    assert not flags[:, 1].any()
    assert 1 not in classes


def test_dropout_in_training_scales_what_it_keeps(results):
    x = np.full(40_000, 3, np.float32)
    y, mask = results(use("Dropout", x, scalar(0.25, np.float32), scalar(True, bool), results=2))
    np.testing.assert_array_equal(y, 4 * mask)
    assert mask.mean() == pytest.approx(0.75, abs=0.01)


# ---- Corners.


def test_a_query_that_sees_no_key_gives_zeros(results):
    x = Dice(0, 23).floats(1, 1, 2, 3)
    (y,) = results(use("Attention", x, x, x, np.array([[False, False], [False, True]])))
    np.testing.assert_array_equal(y[0, 0], [np.zeros(3), x[0, 0, 1]])


def test_a_region_far_larger_than_the_image_takes_no_longer_than_the_image(results):
    rois = np.float32([[0, 0, 1e9, 1e9], [0, 0, np.nan, 2]])
    (y,) = results(use("RoiAlign", np.ones((1, 1, 4, 4), np.float32), rois, np.int64([0, 0])))
    np.testing.assert_allclose(y.ravel(), [25e-18, 0], rtol=1e-5)


def test_a_region_of_a_long_and_empty_image_is_zero(results):
    image = np.ones((1, 2, 1 << 40, 0), np.float32)
    (y,) = results(use("RoiAlign", image, np.float32([[0, 0, 3, 3]]), np.int64([0])))
    np.testing.assert_array_equal(y, np.zeros((1, 2, 1, 1), np.float32), strict=True)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@every_level
@pytest.mark.parametrize(
    ("one", "index", "bound"),
    [
        (use("NegativeLogLikelihoodLoss", ones(2, 3), np.int64([0, 3])), 3, 3),
        (use("TensorScatter", ones(1, 3, 1), ones(1, 2, 1), np.int64([2])), 3, 3),
        (use("RoiAlign", ones(2, 1, 3, 3), ones(1, 4), np.int64([2])), 2, 2),
        (use("MaxUnpool", ones(1, 1, 1), np.int64([[[5]]]), kernel_shape=[2]), 5, 2),
    ],
    ids=lambda value: getattr(value, "op", None),
)
def test_an_index_out_of_range_is_named_with_its_node_and_bound(
    graphrun, saved, tmp_path, level, one, index, bound
):
    path, feeds = saved([one], 24)
    np.savez(tmp_path / "feeds.npz", **feeds)
    said = graphrun("run", path, level, "--load-inputs", tmp_path / "feeds.npz", status=1).stderr
    assert f'node "n0" ({one.op})' in said
    assert f"index {index} is out of range for an axis of size {bound}" in said


def spoiled(dice, one):
    """The use with one wrong number in an attribute or a constant, or with one input of a wrong shape."""
    wrong = dice.pick(-(2**63), -1, 0, 1, 7, 2**31, 2**63 - 1)
    whole = [key for key, value in one.attrs.items() if np.asarray(value).dtype.kind == "i"]
    if whole and dice.int(0, 1):
        key = dice.pick(*whole)
        value = one.attrs[key]
        one.attrs[key] = [wrong, *value[dice.int(0, 1) :]] if isinstance(value, list) else wrong
        return one
    k = dice.pick(*(k for k, value in enumerate(one.inputs) if value is not None))
    value = np.array(getattr(one.inputs[k], "value", one.inputs[k]))
    if isinstance(one.inputs[k], Fixed) and value.dtype == np.int64 and dice.int(0, 1):
        value.flat[-1] = wrong
    else:
        shape = list(value.shape)
        shape[(axis := dice.int(0, len(shape))) : axis + 1] = dice.pick([], [0], [1], [5], [1, 2])
        value = np.ones(shape, value.dtype)
    one.inputs[k] = Fixed(value)
    return one


@pytest.mark.parametrize("opset", sorted({opset for _, opset, _ in KINDS}))
def test_spoiled_uses_are_refused_or_accepted_without_a_crash(command_line, saved, opset):
    dice = Dice(opset, opset)
    uses = [spoiled(dice, make(dice)) for make, own, _ in KINDS if own == opset for _ in range(2 * USES)]
    path, _ = saved(uses, opset, symbolic=False)
    done = subprocess.run(
        command_line("check", path), capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 2, done.stderr
    assert 'node "n' in done.stderr


@pytest.mark.parametrize("opset", sorted({opset for _, opset, _ in KINDS}))
def test_empty_inputs_are_refused_or_run(command_line, saved, opset):
    """Every axis of one size is emptied, so that the inputs often still agree."""
    dice = Dice(opset, opset)
    uses = [make(dice) for make, own, _ in KINDS if own == opset for _ in range(USES)]
    for one in uses:
        size = dice.pick(*getattr(one.inputs[0], "shape", ()), 2)
        for k, value in enumerate(one.inputs):
            if isinstance(value, np.ndarray):
                one.inputs[k] = Fixed(value[tuple(slice(0 if n == size else n) for n in value.shape)])

    def attempt(command, some):
        path, _ = saved(some, opset)
        return subprocess.run(command_line(command, path, "-O0"), capture_output=True, text=True, check=False)

    refusals = attempt("check", uses).stderr
    done = attempt("run", [one for number, one in enumerate(uses) if f'node "n{number}"' not in refusals])
    assert done.returncode == 0 or (done.returncode == 1 and "out of range" in done.stderr), done.stderr


IMAGE, BYTES = ones(1, 2, 4, 4), ones(2, 3, dtype=np.uint8)
MISTAKES = [
    (use("ConvTranspose", IMAGE, ones(3, 1, 2, 2)), "has 2 channels, but the weights [3,1,2,2] take 3"),
    (
        use("ConvTranspose", IMAGE, ones(2, 1, 2, 2), group=0),
        "the number of channels, 2, is not a multiple of 0",
    ),
    (use("ConvTranspose", IMAGE, ones(2, 1, 2, 2), pads=[9, 0, 0, 0]), "the pads remove more than axis 2"),
    (use("Resize", IMAGE), 'give either "scales" or "sizes"'),
    (use("Resize", IMAGE, None, Fixed(np.float32([1, 1, 0, 2]))), "the scale of axis 2 must be above 0"),
    (use("Resize", IMAGE, None, Fixed(np.float32([1, 1, 1e30, 2]))), "is too large"),
    (use("Resize", IMAGE, None, None, ints(8, 8)), "sizes must have the shape [4], not [2]"),
    (use("GridSample", IMAGE, ones(1, 2, 2, 3)), "the grid must have the shape [1,2,2,2]"),
    (
        use("Einsum", ones(2, 3), ones(4, 2), equation="ij,jk"),
        "axis 0 of [4,2] has the size 3 in an earlier input",
    ),
    (use("Einsum", ones(2, 3), equation="ij,jk"), "the equation has 2 terms for 1 input"),
    (use("Einsum", ones(2, 3), equation="i..j"), 'may have only letters and one "..."'),
    (use("Einsum", ones(2, 3), equation="ijk"), 'the term "ijk" does not fit the shape [2,3]'),
    (use("Einsum", ones(2, 3), equation="ij->k"), "must occur once in it, and in an input"),
    (use("LSTM", ones(2, 1, 3), ones(1, 6, 3), ones(1, 8, 2)), "W must have the shape [1,8,3], not [1,6,3]"),
    (use("RNN", *[ones(1, 1, 1)] * 3, activations=["Tan"]), 'unknown activation "Tan"; did you mean "Tanh"?'),
    (use("Attention", *[ones(1, 2, 4)] * 3), 'needs the attribute "q_num_heads"'),
    (
        use("Attention", ones(1, 3, 4, 4), IMAGE, IMAGE),
        "the number of query heads, 3, is not a multiple of 2",
    ),
    (use("DFT", ones(1, 4, 3)), "the signal's last axis must be 1 if it is real, or 2"),
    (use("DFT", ones(1, 4, 1), scalar(0)), "the length of the transform must be from 1"),
    (use("STFT", ones(1, 4, 1), scalar(0)), "cannot cut 4 samples into frames of 4 that are 0 apart"),
    (use("QuantizeLinear", IMAGE, ones(3)), "the scale must have the shape [2], not [3]"),
    (use("MatMulInteger", BYTES, BYTES), "cannot multiply [2,3] by [2,3]: 3 is not 2"),
    (use("Det", ones(2, 3)), "square matrices"),
    (use("BitCast", IMAGE, to=onnx.TensorProto.INT64), "float32 and int64 differ in size"),
]


def test_mistakes_are_refused_with_their_node_and_cause(graphrun, saved):
    path, _ = saved([one for one, _ in MISTAKES], onnx.defs.onnx_opset_version(), symbolic=False)
    lines = graphrun("check", path, status=2).stderr.splitlines()
    for number, (one, cause) in enumerate(MISTAKES):
        assert any(f'node "n{number}" ({one.op})' in line and cause in line for line in lines), cause
