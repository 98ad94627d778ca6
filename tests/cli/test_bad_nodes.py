"""The first bad node: --check-numerics, and --expect on intermediate values."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.cli import networks
from tests.cli.support import GRAPHS, SAMPLES, all_reduce, body, branch, every_level, graph, node, repeat

ON_GPU = ["--sim-gpus=1", "--device=gpu:0"]
everywhere = pytest.mark.parametrize("where", [["-O0"], ["-O2"], ON_GPU], ids=["O0", "O2", "gpu"])

# At -O2 these are one kernel, and no NaN leaves it.
HIDDEN = graph(
    node("shifted", "Sub", "x", 2.0),
    node("root", "Sqrt", "shifted"),
    node("bad", "IsNaN", "root"),
    node("y", "Where", "bad", 0.0, "root"),
    x=[[3.0, 6.0], [1.0, 0.5]],
)


@pytest.fixture
def blamed(graphrun):
    return lambda *args: graphrun("run", *args, "--check-numerics", "--json", status=1).json["numerics"]


@everywhere
def test_a_nan_that_never_leaves_a_cluster_is_found_with_its_inputs_range(graphrun, blamed, where):
    assert graphrun("run", HIDDEN, *where, "--json").json["outputs"][0]["data"] == [1, 2, 0, 0]
    found = blamed(HIDDEN, *where)
    assert (found["node"], found["op"], found["step"]) == ("root", "Sqrt", 1)
    assert found["device"] == ("gpu:0" if where == ON_GPU else "cpu:0")
    shape = {"dtype": "float32", "shape": [2, 2], "infinities": 0}
    assert found["result"] == shape | {"name": "root", "min": 1, "max": 2, "nans": 2}
    assert found["inputs"] == [shape | {"name": "shifted", "min": -1.5, "max": 4, "nans": 0}]


def test_the_message_names_the_node_the_place_and_the_ranges_and_nothing_is_saved(graphrun, tmp_path):
    done = graphrun("run", HIDDEN, "--check-numerics", "--save-outputs", tmp_path / "y.npz", status=1)
    assert 'node "root" (Sqrt) is the first to give a NaN' in done.stderr
    assert "2 NaNs, the first at [1,0]" in done.stderr
    assert '"shifted" float32[2,2]: from -1.5 to 4' in done.stderr
    assert not (tmp_path / "y.npz").exists()


def test_it_is_found_through_the_cuda_back_end(fake_gpus):
    done = fake_gpus("run", HIDDEN, "--device=gpu:0", "--check-numerics", "--json", status=1)
    assert (done.json["numerics"]["node"], done.json["numerics"]["inputs"][0]["min"]) == ("root", -1.5)


def test_infinities_count_unless_only_nans_are_asked_for(graphrun, blamed):
    nodes = [node("inverse", "Div", 1.0, "x"), node("negative", "Neg", "inverse")]
    work = graph(*nodes, node("y", "Exp", "negative"), x=[0.0, 1.0])
    found = blamed(work)
    assert (found["node"], found["result"]["infinities"]) == ("inverse", 1)
    assert [(entry["name"], entry["min"]) for entry in found["inputs"]] == [(None, 1), ("x", 0)]
    assert "no node made a NaN" in graphrun("run", work, "--check-numerics=nan").stdout
    worse = graph(*nodes, node("y", "Add", "inverse", "negative"), x=[0.0, 1.0])
    assert '"y" (Add)' in graphrun("run", worse, "--check-numerics=NaN", status=1).stderr
    graphrun("run", work, "--check-numerics=maybe", status=2)


def test_an_infinity_that_an_operator_uses_inside_itself_does_not_count(graphrun):
    attention = node("y", "Attention", "x", "x", "x", is_causal=1)
    graphrun("run", graph(attention, x=np.ones((1, 1, 3, 2), np.float32)) | {"opset": 23}, "--check-numerics")


def test_a_node_that_would_be_folded_is_checked_too(blamed):
    assert blamed(graph(node("k", "Log", -1.0), node("y", "Add", "x", "k"), x=[1.0]))["node"] == "k"


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_an_overflow_is_found_in_any_float_type(blamed, dtype):
    large = np.array([1, np.finfo(dtype).max], dtype)
    found = blamed(graph(node("half", "Mul", "x", 0.5), node("y", "Mul", "half", 4), x=large))
    assert (found["node"], found["inputs"][0]["max"]) == ("y", float(large[1]) / 2)


@everywhere
def test_only_the_elements_that_a_view_takes_are_looked_at(graphrun, blamed, where, tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(3, 4) - 6
    x[:, 0] = np.nan
    np.save(tmp_path / "x.npy", x)
    part = node("part", "Slice", "x", [-1], [0], [1], [-2])
    flags = [f"--input=x={tmp_path / 'x.npy'}", *where]
    graphrun("run", graph(part, node("y", "Abs", "part"), x=x), *flags, "--check-numerics")
    found = blamed(graph(part, node("y", "Log", "part"), x=x), *flags)
    assert (found["inputs"][0]["min"], found["inputs"][0]["max"], found["result"]["nans"]) == (-5, 5, 3)


def test_a_nan_in_the_data_is_shown_as_such(graphrun):
    work = graph(node("y", "Neg", "x"), x=[1.0, float("nan")])
    said = graphrun("run", work, "--check-numerics", status=1).stderr
    assert '"x" float32[2]: 1; 1 NaN, at [1]' in said
    assert "no node computed it" in said


@everywhere
def test_in_a_loop_it_says_which_run_and_stops_a_loop_that_would_not_end(blamed, where):
    trip = [node("less", "Sub", "v", 1.0), node("root", "Sqrt", "less"), node("w", "Mul", "root", "root")]
    found = blamed(graph(repeat("loop", 2**62, {"v": "x"}, *trip, results=["w"]), x=[4.5]), *where)
    assert (found["node"], found["run"]) == ("loop/root", 5)
    assert found["inputs"][0]["min"] == pytest.approx(-0.5, abs=1e-5)


def test_a_branch_counts_only_when_it_is_taken(graphrun, blamed):
    work = graph(branch("y", "c", [node("log", "Log", "x")], [node("abs", "Abs", "x")]), c=False, x=[-1.0])
    graphrun("run", work, "--check-numerics")
    assert blamed(work, "--input=c=true")["node"] == "y/log"


@pytest.mark.parametrize(("kind", "flag"), [("cpu", "--cpu-devices=2"), ("gpu", "--sim-gpus=2")])
def test_it_names_the_replica_and_not_those_that_an_all_reduce_infects(blamed, kind, flag):
    each = body("part", node("log", "Log", "part"), all_reduce("sum", "log"))
    work = graph(node("y", "Replicate", "x", devices=[f"{kind}:0", f"{kind}:1"], body=each), x=[1.0, -2.0])
    found = blamed(work, flag)
    assert (found["node"], found["replica"], found["device"]) == ("y/log", 1, f"{kind}:1")


def test_variables_are_followed_from_step_to_step(graphrun, blamed):
    work = graph(node("square", "Mul", "v", "v"), node("set", "Assign", "v", "square"), variables={"v": 2.0})
    assert graphrun("run", work, "--check-numerics", "--steps=6", "--json").json["outputs"][0]["data"] == [
        pytest.approx(2.0**64)
    ]
    for length in (["--steps=100"], ["--duration=0.3", "--steps=2", "--warmup=20"]):
        found = blamed(work, *length)
        assert (found["node"], found["step"], found["inputs"][0]["max"]) == ("square", 7, 2.0**64)


def test_it_is_found_in_a_later_stage(blamed):
    nodes = [node("where", "NonZero", "x"), node("real", "Cast", "where", to="float32")]
    assert blamed(graph(*nodes, node("y", "Log", "real"), x=[1.0, 0.0, 2.0]))["node"] == "y"


@pytest.mark.parametrize("last", [True, False])
def test_an_operator_that_is_a_loop_is_blamed_and_not_its_reader(blamed, last):
    ones = np.ones((1, 1, 1), np.float32)
    rnn = node("rnn", "RNN", "x", "w", "w", hidden_size=1, activations=["Relu"])
    after = [] if last else [node("y", "Abs", "rnn")]
    assert blamed(graph(rnn, *after, x=np.ones((9, 1, 1), np.float32), w=ones * 1e9))["node"] == "rnn"


@pytest.mark.parametrize("name", SAMPLES)
def test_the_check_changes_no_result(graphrun, name):
    flags = [GRAPHS / f"{name}.json", "--sim-gpus=4", "--json", "--deterministic"]
    assert (
        graphrun("run", *flags, "--check-numerics").json["outputs"] == graphrun("run", *flags).json["outputs"]
    )


def spoil_middle_weight(path, op, value):
    """Changes one weight of the middle node of that kind, and returns the node."""
    model = onnx.load(path)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [each for each in model.graph.node if each.op_type == op and each.input[1] in weights]
    victim = nodes[len(nodes) // 2]
    values = onnx.numpy_helper.to_array(weights[victim.input[1]]).copy()
    values.flat[values.size // 2] = value
    weights[victim.input[1]].CopyFrom(onnx.numpy_helper.from_array(values, victim.input[1]))
    onnx.save(model, path)
    return victim


@pytest.fixture(params=[("Transformer", "MatMul"), ("ResNet", "Conv")], ids=["transformer", "resnet"])
def network(request, tmp_path):
    """A model's path, its inputs, the flag that loads them, and the operator that has its weights."""
    kind = getattr(networks, request.param[0])
    kind().save(tmp_path / "model.onnx")
    inputs = kind.small_inputs()
    np.savez(tmp_path / "inputs.npz", **inputs)
    return tmp_path / "model.onnx", inputs, f"--load-inputs={tmp_path / 'inputs.npz'}", request.param[1]


def test_a_nan_in_the_middle_of_a_network_is_traced_to_its_node(blamed, network):
    path, _, load, op = network
    victim = spoil_middle_weight(path, op, np.nan)
    for where in (["-O2"], ["--disable-pass=fuse"], ON_GPU):
        found = blamed(path, load, *where)
        assert found["node"] == victim.name
        assert [(entry["name"], entry["nans"]) for entry in found["inputs"][:2]] == [
            (victim.input[0], 0),
            (victim.input[1], 1),
        ]


def test_a_reference_of_every_value_names_the_node_that_departs(graphrun, network, tmp_path):
    path, inputs, load, op = network
    model = onnx.load(path)
    names = [each.output[0] for each in model.graph.node]
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(names, inputs)
    np.savez(tmp_path / "reference.npz", **dict(reversed(list(zip(names, values, strict=True)))))
    flags = [load, "--expect", tmp_path / "reference.npz", "--json"]
    assert "departure" not in graphrun("run", path, *flags).json
    victim = spoil_middle_weight(path, op, 100)
    for level in ("-O0", "-O2"):
        done = graphrun("run", path, *flags, level, status=3)
        assert done.json["departure"] == {"node": victim.name, "op": op, "unchecked": []}
        assert f'node "{victim.name}" ({op}) is the first to depart' in done.stderr


@every_level
def test_a_sparse_reference_says_which_nodes_are_still_in_doubt(graphrun, level):
    nodes = [
        node("a", "Neg", "x"),
        node("b", "Abs", "a"),
        node("c", "Mul", "b", 2.0),
        node("aside", "Exp", "x"),
    ]
    work = graph(*nodes, node("d", "Add", "c", "a", outputs=["sum"]), x=[1.0])
    done = graphrun("run", work, level, "--expect", {"sum": [7], "a": [-1]}, "--json", status=3)
    assert done.json["departure"] == {"node": "d", "op": "Add", "unchecked": ["c", "b"]}
    assert "2 nodes before it that the file has no value for: c, b" in done.stderr
