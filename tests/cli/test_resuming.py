"""A run that is resumed from a checkpoint continues its random draws."""

import numpy as np
import pytest

from tests.cli.launchers import Launcher
from tests.cli.support import assert_close, body, branch, graph, node, repeat


def draw(name="noise", **keys):
    return node(name, "RandomNormal", shape=[4], **keys)


def walk(*nodes):
    """Each step adds the last node's value to a variable."""
    return graph(
        *nodes, node("y", "AssignAdd", "v", nodes[-1]["name"]), variables={"v": [0.0] * 4}, x=[1.0] * 4
    )


def replicated(devices):
    copies = node("copies", "Replicate", devices=devices, body=body("", draw()))
    return graph(copies)


WALKS = {
    "one node": walk(draw()),
    "a node with its own seed": walk(draw(seed=3)),
    "on a GPU": walk(draw(device="gpu:0")),
    "Dropout": walk(node("kept", "Dropout", "x", 0.5, True)),
    "in a loop": walk(
        repeat("loop", 3, {"u": "x"}, draw(), node("sum", "Add", "u", "noise"), results=["sum"]),
        node("last", "Identity", "loop:1"),
    ),
    "one name in two branches": walk(
        node("total", "ReduceSum", "v", keepdims=0),
        node("above", "Greater", "total", 0),
        branch("either", "above", [draw(mean=-3)], [draw(mean=3)]),
    ),
    "after a shape from data": walk(
        node("where", "NonZero", "x"),
        node("like", "RandomNormalLike", "where", dtype="float32"),
        node("flat", "Reshape", "like", [4]),
    ),
    "replicas": replicated(["cpu:0", "gpu:0"]),
}


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "json"])
@pytest.mark.parametrize("name", WALKS)
def test_three_resumed_runs_equal_one_long_one(outputs, tmp_path, name, suffix):
    path = tmp_path / f"state.{suffix}"
    common = [WALKS[name], "--sim-gpus=1", "--seed=5"]
    outputs(*common, "--steps=2", "--save-variables", path)
    outputs(*common, "--steps=3", "--warmup=4", "--load-variables", path, "--save-variables", path)
    assert_close(outputs(*common, "--steps=2", "--load-variables", path), outputs(*common, "--steps=7"), 0)


def test_a_further_replica_starts_where_the_others_are(outputs, tmp_path):
    path = tmp_path / "state.npz"
    outputs(replicated(["cpu:0"]), "--steps=2", "--save-variables", path)
    two = [replicated(["cpu:0", "gpu:0"]), "--sim-gpus=1"]
    assert_close(outputs(*two, "--load-variables", path), outputs(*two, "--steps=3"), 0)


def test_a_node_that_did_not_run_keeps_its_place(outputs, tmp_path):
    path = tmp_path / "state.npz"
    work = graph(draw("a"), draw("b"), outputs=["a", "b"])
    outputs(work, "--steps=2", "--save-variables", path)
    outputs(work, "--fetch=a", "--load-variables", path, "--save-variables", path)
    assert_close(outputs(work, "--load-variables", path), {"b": outputs(work, "--steps=3")["b"]}, 0)


def test_a_graph_without_the_random_node_takes_the_variables(outputs, tmp_path):
    path = tmp_path / "state.npz"
    trained = outputs(WALKS["one node"], "--save-variables", path)
    reader = graph(node("y", "Identity", "v"), variables={"v": [0.0] * 4})
    assert_close(outputs(reader, "--load-variables", path), trained, 0)


def test_a_node_on_another_rank_continues_too(command_line, outputs, tmp_path):
    mpiexec, path, last = Launcher(command_line), tmp_path / "state.npz", tmp_path / "last.npz"
    work = replicated(["cpu:0", "/task:1/cpu:0"])
    mpiexec(2, "run", work, "--steps=2", "--save-variables", path)
    mpiexec(2, "run", work, "--load-variables", path, "--save-outputs", last)
    assert_close(np.load(last), outputs(work, "--steps=3"), 0)
