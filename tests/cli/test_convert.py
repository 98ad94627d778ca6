"""`graphrun convert`, in both directions."""

import json
import resource
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from tests.cli.networks import ResNet
from tests.cli.onnx_text import onnx_runtime, parse, saved
from tests.cli.support import GRAPHS, assert_close, body, branch, declare, graph, node, repeat
from tests.conformance.operators.cases import FOLDER as CASES

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


@pytest.fixture
def convert(graphrun, tmp_path):
    """convert(source, name) returns the new file. An ONNX one has passed the checker."""

    def run(source, name, *flags, infer=True):
        graphrun("convert", source, tmp_path / name, *flags)
        if name.endswith(".onnx"):
            onnx.checker.check_model(tmp_path / name, full_check=infer)
        return tmp_path / name

    return run


@pytest.fixture
def resnet(tmp_path):
    return ResNet().save(tmp_path / "resnet.onnx")


@pytest.mark.parametrize("flags", [[], ["--external-data"]], ids=str)
def test_a_network_gives_the_same_bits_after_a_round_trip(convert, outputs, resnet, flags):
    text = convert(resnet, "net.json")
    back = convert(text, "net.onnx", *flags)
    given = {"image": np.random.default_rng(1).standard_normal((2, 3, 40, 40), np.float32)}
    assert back.with_suffix(".onnx.data").exists() == bool(flags)
    assert_close(outputs(text, **given), outputs(resnet, **given), 0)
    assert_close(onnx_runtime(back, **given), onnx_runtime(resnet, **given), 0)
    before, after = onnx.load(resnet).graph, onnx.load(back).graph
    assert before.input == after.input
    assert [dim.dim_param or dim.dim_value for dim in after.output[0].type.tensor_type.shape.dim] == [
        "batch",
        10,
    ]
    assert [n.name for n in before.node] == [n.name for n in after.node]


def test_the_json_has_a_line_for_each_node_and_its_weights_beside_it(graphrun, resnet, tmp_path):
    text, weights = tmp_path / "net.json", tmp_path / "net.weights.safetensors"
    assert graphrun("convert", resnet, text, "--json").json["files"] == [str(text), str(weights)]
    original = onnx.load(resnet).graph
    lines = [json.loads(line.rstrip(",")) for line in text.read_text().splitlines() if '"op":' in line]
    assert [line["name"] for line in lines] == [n.name for n in original.node]
    large = {t.name: numpy_helper.to_array(t) for t in original.initializer if np.prod(t.dims) > 16}
    assert_close(load_file(weights), large, 0)


def node_cases():
    """The first case of each set of operators at each opset: most others differ only in their numbers."""
    cases = {}
    for path in sorted(CASES.glob("*/model.onnx")):
        if "expanded" not in path.parent.name:
            model = onnx.load(path)
            cases.setdefault(
                (frozenset(n.op_type for n in model.graph.node), model.opset_import[0].version), path
            )
    return cases.values()


def test_onnx_node_cases_give_the_same_results_after_a_round_trip(
    graphrun, convert, command_line, newest_onnx, tmp_path
):
    converted = []
    for case in node_cases():
        data = ["--load-inputs", case.parent, "--expect", case.parent]
        if subprocess.run(command_line("run", case, *data), capture_output=True, check=False).returncode == 0:
            converted.append(tmp_path / f"{case.parent.name}.onnx")
            graphrun("convert", convert(case, "case.json"), converted[-1])
            graphrun("run", converted[-1], *data)
    assert len(converted) > 100
    # This leaves out ONNX's strict inference, which fails on some of its own cases.
    newest_onnx(
        "-c", "import onnx, sys; [onnx.checker.check_model(path) for path in sys.argv[1:]]", *converted
    )


def test_pins_and_control_edges_survive(convert):
    work = graph(
        node("a", "Relu", "x", device="gpu:1", expensive=True),
        node("b", "Neg", "x", after=["a"], expensive=False),
        branch(
            "c", True, [node("d", "Add", "a", "b", device="cpu:0")], [node("e", "Abs", "b")], device="gpu:0"
        ),
        x=X,
    )
    back = json.loads(convert(convert(work, "pinned.onnx"), "pinned.json").read_text())
    a, b, c = back["nodes"]
    assert (a["device"], a["expensive"], b["after"], b["expensive"]) == ("gpu:1", True, ["a"], False)
    then, otherwise = (c["attrs"][side]["nodes"][0] for side in ("then_branch", "else_branch"))
    assert (c["device"], then["device"], otherwise.get("device")) == ("gpu:0", "cpu:0", None)
    assert back["inputs"] == work["inputs"]


@pytest.mark.parametrize("name", ["branches", "collatz", "fusion", "two_devices"])
def test_a_sample_runs_in_onnx_runtime_and_again_in_graphrun(convert, outputs, name):
    converted, want = convert(GRAPHS / f"{name}.json", "sample.onnx"), outputs(GRAPHS / f"{name}.json")
    assert_close(onnx_runtime(converted), want)
    assert_close(outputs(converted), want, 0)


HAND_WRITTEN = {
    "literals take their neighbours' types": graph(
        node("wide", "Cast", "x", to="float64"),
        node("low", "Less", "wide", 2),
        node("picked", "Where", "low", 1, "wide"),
        node("mixed", "Add", 1, 0.5),
        node("total", "ReduceSum", "picked", 1, keepdims=False),
        outputs=["total", "mixed"],
        x=X,
    ),
    "attributes take ONNX's kinds": graph(
        node("a", "LeakyRelu", "x", alpha=2),
        node("fill", "ConstantOfShape", [2, 3], value=1.5),
        node("c", "Constant", value=[1.0, 2, 3]),
        node("d", "Clip", "a", None, 4),
        node("y", "Sum", "d", "fill", "c"),
        x=X,
    ),
    "nodes are out of order, and results are used by number": graph(
        node("y", "Mul", "parts:1", "top"),
        node("parts", "Split", "x", [1, 1, 1], axis=1),
        node("top", "TopK", "x", 1),
        outputs=["y", "parts:2", "top:1", "x"],
        x=X,
    ),
    "a value is returned under two names": graph(
        node("a", "Neg", "x", outputs=["b"]), outputs=["a", "b"], x=X
    ),
    "a first loop value takes the type that the body returns": graph(
        repeat("loop", 3, {"sum": 0}, node("next", "Add", "sum", "x"), results=["next"]),
        outputs=["loop:0", "loop:1"],
        x=np.float32(1.5),
    ),
    "a body shadows names and returns what it did not make": graph(
        node("a", "Neg", "x"),
        node(
            "loop",
            "Loop",
            2,
            None,
            "x",
            body=body("i c x", node("a", "Add", "x", "x"), outputs=["c", "a", "a"]),
        ),
        branch("y", False, [node("a", "Abs", "x")], [node("b", "Mul", "a", "loop")]),
        outputs=["y", "loop:1"],
        x=X,
    ),
    "regions and messages are inlined": graph(
        node(
            "both",
            "ParallelExecute",
            regions=[
                body("", node("got", "Recv", key="k"), node("y", "Add", "got", "w")),
                body(
                    "",
                    node("y", "Execute", "x", body=body("v", node("n", "Neg", "v"))),
                    node("s", "Send", "y", key="k"),
                ),
            ],
        ),
        outputs=["both", "both:1", "w"],
        variables={"w": [1.0, 2.0, 3.0]},
        x=X,
    ),
}


@pytest.mark.parametrize("case", HAND_WRITTEN)
def test_a_graph_written_by_hand_means_the_same_in_onnx(convert, outputs, case):
    want = outputs(HAND_WRITTEN[case])
    converted = convert(HAND_WRITTEN[case], "hand.onnx")
    for got in (onnx_runtime(converted), outputs(converted), outputs(convert(converted, "hand.json"))):
        assert {name: value.dtype for name, value in got.items()} == {k: v.dtype for k, v in want.items()}
        assert_close(got, want)


def test_json_to_json_keeps_what_only_graphrun_has(convert, outputs):
    source = GRAPHS / "train_host_region.json"
    assert_close(outputs(convert(source, "again.json")), outputs(source), 0)


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (GRAPHS / "counter.json", ['node "tick"', "no variables"]),
        (
            graph(node("r", "Replicate", "x", devices=["cpu:0"], body=body("p", outputs=["p"])), x=X),
            ['node "r"', "replicas"],
        ),
        (graph(node("y", "Relu", "x"), x=X.astype(np.int32)) | {"opset": 13}, ['node "y"', "int32"]),
        (graph(node("y", "MatMul", "x", "x"), x=X), ['node "y"', "cannot multiply"]),
        (graph(node("y", "Rleu", "x"), x=X), ['node "y"', "Relu"]),
        (graph(node("y", "Neg", "x"), inputs=[{"name": "x"}]), ['input "x"', "shape"]),
        (
            graph(node("y", "Neg", "x"), x=X) | {"output_types": declare("y", [2, 3], "int8")},
            ['output "y"', "int8"],
        ),
    ],
)
def test_what_onnx_cannot_say_is_refused_and_nothing_is_written(graphrun, tmp_path, work, words):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "old.onnx").write_text("old")
    said = graphrun("convert", work, folder / "old.onnx", "--external-data", status=2).stderr
    assert all(word in said for word in words), said
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"old.onnx": "old"}


def test_what_onnx_only_approximates_gets_a_warning(graphrun, tmp_path):
    assert 'node "a" (Delay)' in graphrun("convert", GRAPHS / "branches.json", tmp_path / "a.onnx").stderr
    assert 'variable "w"' in graphrun("convert", GRAPHS / "two_devices.json", tmp_path / "a.onnx").stderr


@pytest.mark.parametrize("target", [["a.json"], ["a.onnx"], ["a.onnx", "--external-data"]], ids=" ".join)
def test_a_write_that_fails_leaves_no_file(graphrun, resnet, tmp_path, target):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    said = graphrun("convert", resnet, *target, status=1, cwd=tmp_path, preexec_fn=limit_file_size).stderr
    assert "cannot write it" in said
    assert list(tmp_path.iterdir()) == [resnet]


def test_the_target_needs_a_known_extension_and_may_not_be_the_source(graphrun, resnet, tmp_path):
    assert ".json or .onnx" in graphrun("convert", resnet, tmp_path / "a.txt", status=2).stderr
    assert "overwrite" in graphrun("convert", resnet, resnet, status=2).stderr


def test_odd_names_and_numbers_survive(convert, outputs, tmp_path):
    name = 'a "b"\\\n\u00e9'
    special = np.array([np.nan, -np.inf, -0.0, 1e-45], np.float32)
    nodes = [
        helper.make_node("Mul", ["__metadata__", "k"], [name], "k"),
        helper.make_node("ThresholdedRelu", [name], ["y"], "k", alpha=-np.inf),
    ]
    weights = [
        numpy_helper.from_array(np.ones((5, 4), np.float32), "__metadata__"),
        numpy_helper.from_array(special, "k"),
    ]
    results = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [5, 4]) for n in (name, "y")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "odd", [], results, weights)), tmp_path / "odd.onnx")
    want = outputs(tmp_path / "odd.onnx")
    got = outputs(convert(convert(tmp_path / "odd.onnx", "odd.json"), "back.onnx"))
    assert {k: v.tobytes() for k, v in got.items()} == {k: v.tobytes() for k, v in want.items()}


@pytest.mark.parametrize("extension, flags", [(".onnx", ["--external-data"]), (".json", [])])
def test_the_weights_of_a_renamed_source_are_not_overwritten(
    graphrun, convert, resnet, tmp_path, extension, flags
):
    first = convert(resnet, "net" + extension, *flags, infer=False)
    renamed = first.rename(tmp_path / ("renamed" + extension))
    before = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert "overwrite" in graphrun("convert", renamed, first, *flags, status=2).stderr
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == before


def test_a_loop_whose_condition_is_a_list_of_one_survives(convert, tmp_path):
    model = parse("""g(int64 n, bool[1] go, float[2] x) => (float[2] y) {
        y = Loop(n, go, x) <body = b(int64 i, bool[1] c, float[2] v) => (bool[1] d, float[2] w) {
            d = Identity(c)
            w = Add(v, v)
        }>
    }""")
    back = convert(convert(saved(model, tmp_path), "loop.json"), "back.onnx")
    assert onnx_runtime(back, n=np.array(3), go=np.array([True]), x=np.float32([1, 2]))["y"].tolist() == [
        8,
        16,
    ]
