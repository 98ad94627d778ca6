"""Shorthand for writing graphs, and for reading what graphrun says about them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from bench.outputs import relative_error

ROOT = Path(__file__).resolve().parents[2]
GRAPHS = ROOT / "graphs"
FIXTURES = ROOT / "tests" / "fixtures"
SAMPLES = sorted(path.stem for path in GRAPHS.glob("*.json") if not path.name.endswith(".expected.json"))

every_level = pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str

    @property
    def json(self):
        """stdout, which must be exactly one JSON document."""
        return json.loads(self.stdout)


def node(name, op, *inputs, device=None, after=None, outputs=None, expensive=None, **attrs):
    keys = {"device": device, "after": after, "outputs": outputs, "expensive": expensive, "attrs": attrs}
    given = {key: value for key, value in keys.items() if value is not None}
    return {"name": name, "op": op, "inputs": list(inputs)} | given


def all_reduce(name, value, op="sum"):
    return node(name, "AllReduce", value) | {"attrs": {"op": op}}


def tensor(value):
    """Python's floats become float32; numpy's keep their type."""
    array = np.asarray(value)
    if array.dtype == np.float64 and not isinstance(value, np.ndarray):
        array = array.astype(np.float32)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.ravel().tolist()}


def declare(name, shape, dtype="float32"):
    return {"name": name, "dtype": dtype, "shape": shape}


def graph(*nodes, outputs=None, inputs=(), variables=None, **defaults):
    """Each further keyword is an input and its default. The output is the last node, unless given."""
    given = [
        declare(k, tensor(v)["shape"], tensor(v)["dtype"]) | {"default": tensor(v)}
        for k, v in defaults.items()
    ]
    return {
        "inputs": [*inputs, *given],
        "variables": [{"name": name, "value": tensor(value)} for name, value in (variables or {}).items()],
        "nodes": list(nodes),
        "outputs": [nodes[-1]["name"]] if outputs is None else outputs,
    }


def body(inputs, *nodes, outputs=None):
    """A subgraph, whose inputs are named in one string."""
    outputs = [nodes[-1]["name"]] if outputs is None else outputs
    return {"inputs": inputs.split(), "nodes": list(nodes), "outputs": outputs}


def repeat(name, count, carried, *nodes, results=(), **keys):
    """A While of `count` trips, counted in NAME_i. `carried` maps the other values to their first ones."""
    i, more, following = f"{name}_i", f"{name}_more", f"{name}_next"
    names = " ".join([i, *carried])
    return node(
        name,
        "While",
        0,
        *carried.values(),
        cond=body(names, node(more, "Less", i, count)),
        body=body(names, *nodes, node(following, "Add", i, 1), outputs=[following, *results]),
        **keys,
    )


def branch(name, condition, then, otherwise, **keys):
    """An If whose sides are lists of nodes, each giving its last."""
    return node(name, "If", condition, then_branch=body("", *then), else_branch=body("", *otherwise), **keys)


def sample(name):
    return json.loads((GRAPHS / f"{name}.json").read_text())


def inside(work, *path):
    """The body of the node that these names lead to."""
    for name in path:
        work = having(work["nodes"], name=name)[0]["attrs"]["body"]
    return work


def adam_on(devices):
    work = sample("train_adam")
    having(inside(work, "loop")["nodes"], name="replicas")[0]["attrs"]["devices"] = devices
    return work


def assert_close(got, want, tolerance=1e-4):
    """Every wanted value, by the rule of --expect: integers exactly, floats relative to their scales."""
    assert want, "there is nothing to compare"
    for name, value in want.items():
        value = np.asarray(value)
        assert got[name].shape == value.shape, name
        if got[name].dtype.kind != "f":
            assert got[name].tolist() == value.tolist(), name
        elif (error := relative_error(got[name], value)) > tolerance:
            raise AssertionError(f"{name} is off by {error:.3g} of its scale:\n{got[name]}\nis not\n{value}")


def having(entries, **fields):
    return [entry for entry in entries if all(entry.get(key) == value for key, value in fields.items())]


def routes(result):
    return {(transfer["from"], transfer["to"]) for transfer in result["transfers"]}


def warning_codes(result):
    return [warning["code"] for warning in result["warnings"]]


def spans(events, **fields):
    """The complete events whose own fields, or `args`, have these values."""
    return having([event | event["args"] for event in events if event["ph"] == "X"], **fields)


def end(span):
    return span["ts"] + span["dur"]


def most_at_once(some_spans):
    return max(sum(other["ts"] <= span["ts"] < end(other) for other in some_spans) for span in some_spans)
