"""Gradient gives the derivatives that central differences give, or else refuses and names the node."""

import numpy as np
import onnx
import pytest

from bench.training.networks import TINY, training_graph
from tests.cli.gradient_cases import CASES, random_graph, random_window
from tests.cli.onnx_text import parse
from tests.cli.support import (
    FIXTURES,
    assert_close,
    body,
    branch,
    declare,
    every_level,
    graph,
    node,
    repeat,
    tensor,
)

ONNX_FORM = "ai.onnx.preview.training.Gradient"
STEP = 1e-6


def with_loss(function, dtype):
    """The loss weighs each element of each result differently. The derivative by NAME is d_NAME."""
    nodes = list(function.nodes)
    for name in function.results:
        nodes += [
            node(f"{name}_flat", "Reshape", name, [-1]),
            node(f"{name}_size", "Size", name),
            node(f"{name}_places", "Range", 0, f"{name}_size", 1),
            node(f"{name}_angles", "Cast", f"{name}_places", to=dtype),
            node(f"{name}_weights", "Cos", f"{name}_angles"),
            node(f"{name}_terms", "Mul", f"{name}_flat", f"{name}_weights"),
            node(f"{name}_sum", "ReduceSum", f"{name}_terms", keepdims=0),
        ]
    nodes.append(node("loss", "Sum", *(f"{name}_sum" for name in function.results)))
    derivatives = [f"d_{name}" for name in function.arguments]
    nodes.append(node("g", "Gradient", "loss", *function.arguments, outputs=derivatives))
    inputs = [declare(name, spec.shape, dtype) for name, spec in function.arguments.items()]
    return graph(*nodes, inputs=inputs, outputs=derivatives) | {"opset": 29}


@pytest.fixture
def central_differences(graphrun, tmp_path):
    """central_differences(graph, point, name) runs the graph twice for each element of the point."""

    def run(work, point, name="loss"):
        sizes = [value.size for value in point.values()]
        shifts = np.concatenate([np.eye(sum(sizes)), -np.eye(sum(sizes))]) * STEP
        parts = np.split(shifts, np.cumsum(sizes)[:-1], axis=1)
        rows = {
            k: v + part.reshape(len(shifts), *v.shape)
            for (k, v), part in zip(point.items(), parts, strict=True)
        }
        np.savez(tmp_path / "rows.npz", **{f"{key}_row": value for key, value in rows.items()})
        given = [node(key, "Squeeze", f"{key}_row", [0]) for key in point]
        inputs = [declare(f"{key}_row", [1, *value.shape], "float64") for key, value in point.items()]
        by_rows = work | {"inputs": inputs, "nodes": given + work["nodes"], "outputs": [name]}
        saved = tmp_path / "losses.npz"
        graphrun(
            "run", by_rows, "--requests", tmp_path / "rows.npz", "--rows=1", "--save-outputs", saved, "-O0"
        )
        above, below = np.load(saved)[name].reshape(2, -1)
        slopes = np.split((above - below) / (2 * STEP), np.cumsum(sizes)[:-1])
        return {f"d_{k}": slope.reshape(v.shape) for (k, v), slope in zip(point.items(), slopes, strict=True)}

    return run


def point_for(function, random):
    return {
        name: random.uniform(spec.low, spec.high, spec.shape) for name, spec in function.arguments.items()
    }


def assert_each_close(got, want, rtol=1e-6, atol=2e-7):
    assert set(got) == set(want)
    for name, value in want.items():
        assert got[name].shape == np.shape(value), name
        np.testing.assert_allclose(got[name], value, rtol, atol, equal_nan=False, err_msg=name)


@pytest.fixture
def check(outputs, central_differences):
    """Checks float64 against central differences, and the kernels of float32 against float64."""

    def run(function, random, *flags):
        point = {name: value.astype(np.float32) for name, value in point_for(function, random).items()}
        wide = {name: value.astype(np.float64) for name, value in point.items()}
        work = with_loss(function, "float64")
        want = central_differences(work, wide)
        assert_each_close(outputs(work, *flags, **wide), want)
        assert_each_close(outputs(with_loss(function, "float32"), *flags, **point), want, 1e-3, 5e-5)

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.nodes[0]["op"])
def test_an_operators_derivative_matches_central_differences(check, case):
    check(case, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
def test_the_derivative_of_a_random_window_matches_central_differences(check, op, seed):
    random = np.random.default_rng(seed)
    check(random_window(random, op), random)


@pytest.mark.parametrize("seed", range(24))
def test_the_derivatives_of_a_random_graph_match_central_differences(check, seed):
    random = np.random.default_rng(seed)
    flags = ["-O2", "-O1", "-O0", "--sim-gpus=1 --device=gpu:0"][seed % 4]
    check(random_graph(random), random, *flags.split())


@pytest.mark.parametrize("seed", range(8))
def test_a_gradient_can_be_differentiated_again(outputs, central_differences, seed):
    random = np.random.default_rng(100 + seed)
    function = random_graph(random, 6)
    work, point = with_loss(function, "float64"), point_for(function, random)
    second = [f"dd_{name}" for name in point]
    work["nodes"] += [
        node("waves", "Sin", "d_x0"),
        node("penalty", "ReduceSum", "waves", keepdims=0),
        node("again", "Gradient", "penalty", *point, outputs=second),
    ]
    want = {f"d{name}": value for name, value in central_differences(work, point, "penalty").items()}
    assert_each_close(outputs(work | {"outputs": second}, **point), want, 1e-5, 1e-6)


@every_level
def test_the_gradients_of_a_small_cnn_match_pytorchs(outputs, tmp_path, level):
    """The fixture is from `python -m bench.training.pytorch cnn-tiny --save-gradients=FILE </dev/null`."""
    np.savez(tmp_path / "weights.npz", **TINY.weights())
    got = outputs(training_graph(TINY, "weights.npz"), "--fetch=loss", "--fetch=d_*", level, **TINY.inputs())
    assert_close(got, dict(np.load(FIXTURES / "pytorch_gradients.npz")), 1e-5)


def derivative_of(*nodes, by="x", **values):
    """A graph that differentiates the sum of the last node by the values named in `by`."""
    loss = node("loss", "ReduceSum", nodes[-1]["name"], keepdims=0)
    names = [f"d_{name}" for name in by.split()]
    return graph(
        *nodes, loss, node("g", "Gradient", "loss", *by.split(), outputs=names), outputs=names, **values
    )


@pytest.mark.parametrize(
    ("nodes", "x", "want"),
    [
        ([node("y", "Relu", "x")], [-1, 0, 1], [0, 0, 1]),
        ([node("y", "Max", "x", 0)], [-1, 0, 1], [0, 0.5, 1]),
        ([node("y", "Max", "x", 0, 0)], [0], [0.25]),
        ([node("y", "GlobalMaxPool", "x")], [[[1, 1]]], [[[0.5, 0.5]]]),
        ([node("y", "Celu", "x")], [0, 200], [1, 1]),
        ([node("y", "Elu", "x")], [200], [1]),
        ([node("y", "Log1p", "x")], [0], [1]),
        ([node("y", "Pow", "x", [0, 4])], [0, 0], [0, 0]),
        ([node("y", "Pow", 0.0, "x")], [2], [0]),
        ([node("y", "ReduceMax", "x")], [3, 1, 3], [0.5, 0, 0.5]),
        ([node("y", "ReduceProd", "x")], [2, 0, 3], [0, 6, 0]),
        ([node("y", "MaxPool", "x", kernel_shape=[2], strides=[2])], [[[1, 1, 0, 2]]], [[[1, 0, 0, 1]]]),
        ([node("y", "MaxPool", "x", kernel_shape=[2], pads=[1, 0])], [[[1, 1, 1]]], [[[2, 1, 0]]]),
        (
            [node("c", "Less", 0, "x"), node("r", "Sqrt", "x"), node("y", "Where", "c", "r", 0)],
            [-1, 4],
            [0, 0.25],
        ),
        ([node("i", "Cast", "x", to="int32"), node("y", "Cast", "i", to="float32")], [1.5], [0]),
        ([node("y", "Constant", value=[1.5])], [1, 2], [0, 0]),
    ],
)
def test_ties_kinks_and_unused_values_have_the_documented_derivatives(outputs, nodes, x, want):
    work = derivative_of(*nodes, x=np.array(x, np.float32)) | {"opset": 29}
    assert outputs(work)["d_x"].tolist() == want


@every_level
def test_a_derivative_passes_through_an_intermediate_value_that_is_also_asked_for(outputs, level):
    work = derivative_of(node("h", "Mul", "x", 3), node("y", "Mul", "h", "h"), by="h x", x=[1.0, 2.0])
    assert_close(outputs(work, level), {"d_h": [6, 12], "d_x": [18, 36]}, 0)


@pytest.mark.parametrize("strides", [2, 1])
@pytest.mark.parametrize("by", ["x", "x r"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_pooled_relu_passes_nothing_where_it_is_flat(outputs, strides, by, shared):
    nodes = [node("r", "Relu", "x"), node("p", "MaxPool", "r", kernel_shape=[2], strides=[strides])]
    if shared:
        nodes = [*nodes, node("both", "Concat", "p", "r", axis=2)]
    x = np.array([[[-1, -2, 3, 4]]], np.float32)
    got = outputs(derivative_of(*nodes, by=by, x=x))
    by_r = np.array([[[1, 0, 2 - strides, 1]]]) + shared
    assert_close(got, {"d_x": by_r * (x > 0)} | ({"d_r": by_r} if "r" in by else {}), 0)


@every_level
def test_a_constant_has_a_derivative_even_where_lowering_would_use_its_value(outputs, level):
    work = derivative_of(node("y", "Pow", "x", "p"), by="p", x=[3.0])
    work["constants"] = [{"name": "p", "value": tensor(2.0)}]
    assert_close(outputs(work, level), {"d_p": 9 * np.log(3)}, 1e-6)


def test_the_derivative_of_a_16_bit_value_is_summed_in_float32(outputs):
    work = derivative_of(node("y", "Expand", "x", [4096]), x=np.ones(1, np.float16))
    got = outputs(work)["d_x"]
    assert got.dtype == np.float16 and got.tolist() == [4096]


def test_the_derivative_of_dropout_uses_the_forward_mask(outputs):
    work = derivative_of(node("y", "Dropout", "x", 0.5, True), x=np.ones(64, np.float32))
    got = outputs(work | {"outputs": ["y", "d_x"]})
    assert set(got["y"]) == {0, 2} and got["d_x"].tolist() == got["y"].tolist()


def test_a_derivative_passes_through_frozen_weights_in_blocks(outputs):
    random = np.random.default_rng(0)
    codes, scales = random.integers(-9, 9, (64, 8), np.int8), random.uniform(1, 2, (2, 8)).astype(np.float32)
    nodes = node("w", "DequantizeLinear", "q", "s", axis=0, block_size=32), node("y", "MatMul", "x", "w")
    work = derivative_of(*nodes, x=np.ones((3, 64), np.float32)) | {"opset": 21}
    work["constants"] = [{"name": "q", "value": tensor(codes)}, {"name": "s", "value": tensor(scales)}]
    assert_close(outputs(work), {"d_x": np.tile((codes * scales.repeat(32, 0)).sum(1), (3, 1))})


def test_the_gradients_follow_the_sizes_of_each_request(graphrun, outputs, dataset, tmp_path):
    nodes = [
        node("c", "Conv", "x", "w", pads=[1] * 4),
        node("p", "MaxPool", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("a", "AveragePool", "p", kernel_shape=[2, 2], pads=[1, 0, 0, 1]),
        node("y", "Sin", "a"),
    ]
    random = np.random.default_rng(0)
    w = random.standard_normal((3, 2, 3, 3), np.float32)
    shapes = [(2, 2, 8, 8), (1, 2, 5, 9), (3, 2, 2, 3), (2, 2, 8, 7)]
    images = [random.standard_normal(shape, np.float32) for shape in shapes]
    work = derivative_of(*nodes, by="x w", inputs=[declare("x", ["n", 2, "h", "v"])], variables={"w": w})
    requests = dataset("images", *({"x": image} for image in images))
    graphrun("run", work, "--requests", requests, "--save-outputs", tmp_path / "got")
    for k, image in enumerate(images):
        alone = outputs(derivative_of(*nodes, by="x w", x=image, w=w), "-O0")
        assert_close(dict(np.load(tmp_path / "got" / f"{k}.npz")), alone)


def test_a_loop_can_descend_by_a_value_that_it_carries(outputs):
    trip = [
        node("square", "Mul", "v", "v"),
        node("slope", "Gradient", "square", "v"),
        node("move", "Mul", "slope", 0.25),
        node("lower", "Sub", "v", "move"),
    ]
    work = graph(repeat("loop", 3, {"v": "x"}, *trip, results=["lower"], outputs=[None, "end"]), x=8.0)
    assert outputs(work | {"outputs": ["end"]})["end"] == 1


DOUBLING = repeat(
    "culprit", 2, {"v": "x"}, node("twice", "Add", "v", "v"), results=["twice"], outputs=[None, "z"]
)
SIDES = [node("a", "Neg", "x")], [node("b", "Exp", "x")]


@pytest.mark.parametrize(
    "nodes",
    [
        [node("culprit", "CumProd", "x", 0)],
        [node("culprit", "ScatterND", "x", [[0]], [2], reduction="max")],
        [DOUBLING, node("y", "Add", "z", "x")],
        [
            node("coin", "RandomUniform", shape=[]),
            node("c", "Less", "coin", 0.5),
            branch("culprit", "c", *SIDES),
        ],
        [node("s", "Reshape", "x", [3, 1, 1]), node("culprit", "RNN", "s", [[[1]]], [[[1]]], hidden_size=1)],
        [node("culprit", "Unique", "x")],
        [node("culprit", "tf.PreventGradient", "x")],
        [node("start", "ReduceMin", "x", keepdims=0), node("culprit", "Range", "start", 9, 1)],
    ],
    ids=lambda nodes: nodes[-1]["op"],
)
def test_a_path_without_a_derivative_is_refused_by_its_node(graphrun, nodes):
    # A later stage is planned during the run, which then fails.
    status = 1 if nodes[0]["op"] == "Unique" else 2
    said = graphrun("run", derivative_of(*nodes, x=[1.0, 2.0, 3.0]) | {"opset": 29}, status=status).stderr
    assert 'node "g" (Gradient): it cannot differentiate through node "culprit"' in said


def test_a_node_without_a_derivative_does_no_harm_beside_the_path(outputs):
    work = derivative_of(DOUBLING, node("y", "Mul", "z", "w"), by="w", x=[1.0, 2.0], w=[5.0, 5.0])
    assert outputs(work)["d_w"].tolist() == [4, 8]


def test_a_loop_that_reads_the_variable_by_name_is_on_the_path(refusal):
    loop = repeat(
        "culprit", 2, {"v": "x"}, node("more", "Mul", "v", "w"), results=["more"], outputs=[None, "z"]
    )
    work = derivative_of(loop, node("y", "Mul", "z", "w"), by="w", x=1.0, variables={"w": 2.0})
    assert 'through node "culprit"' in refusal(work)


def test_a_path_that_leaves_the_gradients_loop_is_refused(refusal):
    trip = [node("inner", "Mul", "culprit", "x"), node("g", "Gradient", "inner", "x")]
    work = graph(node("culprit", "Exp", "x"), repeat("loop", 1, {"v": "x"}, *trip, results=["g"]), x=1.0)
    assert 'through node "culprit" (Exp), which runs outside' in refusal(work)


SOMETIMES = [node("coin", "RandomUniform", shape=[]), node("c", "Less", "coin", 0.5)]
WRITE = node("culprit", "Assign", "v", "x")
TIMES_X = node("y", "Mul", "v", "x")


@pytest.mark.parametrize(
    "nodes",
    [
        [WRITE, node("y", "Exp", "v")],
        [WRITE, TIMES_X],
        [node("first", "Assign", "v", "x"), node("culprit", "AssignAdd", "v", 1), TIMES_X],
        [node("first", "Assign", "u", "x"), node("culprit", "Assign", "v", "u"), TIMES_X],
        [repeat("culprit", 2, {}, node("write", "AssignAdd", "v", "x")), TIMES_X],
        [
            *SOMETIMES,
            WRITE,
            branch("maybe", "c", [node("a", "Assign", "v", 1)], [node("b", "Neg", "u")]),
            TIMES_X,
        ],
        [WRITE, branch("y", True, [node("a", "Exp", "v")], [node("b", "Exp", "u")])],
        [*SOMETIMES, node("write", "Assign", "v", "x"), branch("culprit", "c", [TIMES_X], [TIMES_X])],
    ],
)
def test_a_path_through_a_variable_is_refused_by_the_write(refusal, nodes):
    said = refusal(derivative_of(*nodes, x=3.0, variables={"u": 0.0, "v": 0.0}))
    assert 'node "g" (Gradient): it cannot differentiate through node "culprit"' in said


def test_a_path_through_a_variable_is_refused_in_a_branch_and_in_onnxs_form(refusal):
    inside = [TIMES_X, node("g", "Gradient", "y", "x")]
    for last in (
        [branch("either", True, inside, inside)],
        [TIMES_X, node("g", ONNX_FORM, "x", xs=["x"], y="y")],
    ):
        assert 'through node "culprit" (Assign)' in refusal(graph(WRITE, *last, x=3.0, variables={"v": 0.0}))


def test_a_gradient_in_a_loop_takes_the_variables_as_given(outputs):
    trip = TIMES_X, node("slope", "Gradient", "y", "x"), node("write", "AssignAdd", "v", "x")
    loop = repeat("loop", 2, {"last": "x"}, *trip, results=["slope"], outputs=[None, "end"])
    assert outputs(graph(WRITE, loop, outputs=["end"], x=3.0, variables={"v": 0.0}))["end"] == 6


@pytest.mark.parametrize(
    ("nodes", "want"),
    [
        ([WRITE, node("y", "Mul", "culprit", "x")], 6),
        ([WRITE, node("held", "tf.StopGradient", "v"), node("y", "Mul", "held", "x")], 3),
        ([node("held", "tf.StopGradient", "x"), node("write", "Assign", "v", "held"), TIMES_X], 3),
        ([WRITE, node("again", "Assign", "v", 5), TIMES_X], 5),
        ([node("early", "Neg", "v"), WRITE, node("y", "Mul", "early", "x")], -2),
    ],
)
def test_a_write_does_no_harm_unless_a_path_leads_through_its_variable(outputs, nodes, want):
    assert outputs(derivative_of(*nodes, x=3.0, variables={"v": 2.0}))["d_x"] == want


def test_a_second_step_starts_from_the_updated_variables(outputs):
    def step(k):
        return [
            node(f"loss{k}", "Mul", "u", "v"),
            node(f"g{k}", "Gradient", f"loss{k}", "u", "v", outputs=[f"du{k}", f"dv{k}"]),
            node(f"u{k}", "AssignSub", "u", f"du{k}"),
            node(f"v{k}", "AssignSub", "v", f"dv{k}"),
        ]

    work = graph(*step(0), *step(1), outputs=["du1", "dv1"], variables={"u": 5.0, "v": 2.0})
    assert_close(outputs(work), {"du1": 2 - 5, "dv1": 5 - 2}, 0)


@every_level
@pytest.mark.parametrize(
    ("nodes", "by", "want"),
    [
        ([node("y", "Mul", "held", "x")], "x held", {"d_x": [2], "d_held": [2]}),
        ([node("y", "Pow", "x", "held")], "x", {"d_x": [4]}),
        ([node("kept", "Unique", "held"), node("y", "Mul", "kept", "x")], "x", {"d_x": [2]}),
        ([node("all", "CumProd", "held", 0), node("y", "Mul", "all", "x")], "x", {"d_x": [2]}),
    ],
)
def test_no_derivative_passes_through_stop_gradient(outputs, nodes, by, want, level):
    work = derivative_of(node("held", "tf.StopGradient", "x"), *nodes, by=by, x=[2.0]) | {"opset": 29}
    assert_close(outputs(work, level), want, 1e-6)


def test_stop_gradient_passes_on_the_other_inputs_of_onnxs_form(outputs):
    """The function is held * x^2, and its derivatives are taken at `other`."""
    work = graph(
        node("held", "tf.StopGradient", "x"),
        node("square", "Mul", "x", "x"),
        node("y", "Mul", "held", "square"),
        node("first", ONNX_FORM, "other", xs=["x"], y="y"),
        node("second", "Gradient", "first", "other"),
        outputs=["first", "second"],
        x=2.0,
        other=5.0,
    )
    assert_close(outputs(work), {"first": 50, "second": 10}, 0)


def test_a_loss_from_another_value_of_the_variable_is_refused(refusal):
    loss, gradient = node("loss", "Mul", "w", "w"), node("g", "Gradient", "loss", "w")
    stale = graph(loss, node("write", "AssignAdd", "w", 1), gradient, variables={"w": 2.0})
    replicas = node(
        "each", "Replicate", devices=["cpu:0", "cpu:0"], body=body("", node("square", "Mul", "w", "w"))
    )
    mirrored = graph(replicas, node("loss", "ReduceSum", "each"), gradient, variables={"w": 2.0})
    for work in (stale, mirrored):
        assert 'another value of the variable "w"' in refusal(work)


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (node("g", "Gradient", "x", "x"), "must be one number"),
        (node("g", "Gradient", "s"), "at least 2 inputs"),
        (node("g", "Gradient", "s", "n"), '"n" is int64[], but only floats'),
        (node("g", "Gradient", "n", "s"), '"n" is int64[], but only floats'),
        (node("g", "Gradient", "s", 1.5), "input 1 is a literal"),
        (node("g", "Gradient", "s", None, "x"), "input 1 may not be omitted"),
        (node("g", ONNX_FORM, "x", xs=["x"]), 'needs the attribute "y"'),
        (node("g", ONNX_FORM, "x", xs=[], zs=["x"], y="s"), "at least one value"),
        (node("g", ONNX_FORM, "x", xs=[1], y="s"), "must list names"),
        (node("g", ONNX_FORM, "x", xs=["x"], zs=["n"], y="s"), "name 2 values"),
        (node("g", ONNX_FORM, "x", "x", xs=["x", "x"], y="s"), '"x" twice'),
        (node("g", ONNX_FORM, "x", xs=["x"], y="nothing"), 'nothing is named "nothing"'),
        (node("g", ONNX_FORM, "x", xs=["x"], y="g"), "cycle"),
        (node("g", ONNX_FORM, "s", xs=["x"], y="s"), "whose place it takes"),
    ],
)
def test_a_malformed_gradient_is_refused(graphrun, refusal, gradient, message):
    work = graph(gradient, x=[1.0, 2.0], s=1.0, n=1)
    assert message in refusal(work)
    assert len(graphrun("check", work, "--json", status=2).json["problems"]) == 1


@pytest.fixture
def onnx_form(tmp_path):
    """onnx_form(node) saves a model of y = (w * x)^2 * z, with that Gradient. It gives `a` and `b`."""

    def save(gradient):
        model = parse(
            f"""g(float[2] x, float[2] z, float[2] other) => (float[2] a, float[2] b)
            <float[2] w = {{1, 2}}> {{
                h = Mul(w, x)
                square = Mul(h, h)
                y = Mul(square, z)
                a, b = {ONNX_FORM} {gradient}
            }}"""
        )
        model.opset_import.add(domain="ai.onnx.preview.training", version=1)
        onnx.save(model, tmp_path / "gradient.onnx")
        return tmp_path / "gradient.onnx"

    return save


POINT = {name: np.array(v, np.float32) for name, v in {"x": [3, 4], "z": [5, 6], "other": [7, 8]}.items()}


@every_level
@pytest.mark.parametrize(
    ("gradient", "a", "b"),
    [
        ('<xs = ["w", "x"], zs = ["z"], y = "y"> (w, x, z)', [90, 384], [30, 192]),
        ('<xs = ["h", "z"], y = "y"> (h, z)', [30, 96], [9, 64]),
        ('<xs = ["h", "z"], y = "y"> (other, z)', [70, 96], [49, 64]),
        ('<xs = ["w", "x"], zs = ["z"], y = "y"> (w, x, other)', [126, 512], [42, 256]),
        ('<xs = ["w", "x"], zs = ["z"], y = "y"> (x, x, x)', [162, 512], [162, 512]),
    ],
)
def test_onnxs_form_takes_the_derivatives_at_its_inputs(outputs, onnx_form, gradient, a, b, level):
    assert_close(outputs(onnx_form(gradient), level, **POINT), {"a": a, "b": b}, 0)


def test_onnxs_form_survives_conversion_and_graphruns_own_is_refused(graphrun, outputs, onnx_form, tmp_path):
    graphrun("convert", onnx_form('<xs = ["h", "z"], y = "y"> (other, z)'), tmp_path / "text.json")
    graphrun("convert", tmp_path / "text.json", tmp_path / "back.onnx")
    onnx.checker.check_model(tmp_path / "back.onnx")
    assert_close(outputs(tmp_path / "back.onnx", **POINT), {"a": [70, 96], "b": [49, 64]}, 0)
    own = derivative_of(node("y", "Neg", "x"), x=[1.0])
    assert ONNX_FORM in graphrun("convert", own, tmp_path / "own.onnx", status=2).stderr


def test_onnxs_form_names_the_values_of_its_own_function(outputs, tmp_path):
    model = parse("g(float[2] x) => (float[2] y) { h = local.Slope(x)\n y = local.Slope(h) }")
    model.opset_import.add(domain="local", version=1)
    model.functions.append(
        onnx.parser.parse_function(
            f"""<domain: "local", opset_import: ["" : 21, "ai.onnx.preview.training" : 1]>
            Slope(p) => (q) {{ y = Mul(p, p)\n q = {ONNX_FORM} <xs = ["p"], y = "y"> (p) }}"""
        )
    )
    onnx.save(model, tmp_path / "calls.onnx")
    assert outputs(tmp_path / "calls.onnx", x=POINT["x"])["y"].tolist() == [12, 16]


def test_one_step_of_an_rnn_with_lengths_is_no_loop(outputs):
    x, w = np.float32([[[1, 2], [3, 4]]]), np.float32([[[0.25, -0.5]]])
    work = graph(
        node("y", "RNN", "x", "w", [[[1.0]]], [[0.0, 0.0]], "lengths", hidden_size=1),
        node("loss", "ReduceSum", "y", keepdims=0),
        node("g", "Gradient", "loss", "w"),
        outputs=["g"],
        x=x,
        w=w,
        lengths=np.int32([1, 0]),
    )
    assert_close(outputs(work), {"g": x[:, :1] * (1 - np.tanh(np.float32(-0.75)) ** 2)})
