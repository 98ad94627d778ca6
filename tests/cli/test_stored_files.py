"""The files that graphrun 0.1.0 wrote still open, whole. docs/reference/stored-files.md lists them.

What each holds is known here without graphrun, and its test says how it was written.
"""

import dataclasses
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from bench import results
from tests.cli import reference
from tests.cli.onnx_text import onnx_runtime
from tests.cli.support import FIXTURES, GRAPHS, assert_close, graph, having, node, repeat, routes, spans

SPLIT = (GRAPHS / "two_devices.json", "--sim-gpus=1")
WEIGHTS = np.arange(384, dtype=np.float32).reshape(3, 128)
CONVERTED = graph(
    node("w", "Constant", value=WEIGHTS.tolist()),
    node("h", "MatMul", "x", "w", device="gpu:0", expensive=True),
    repeat("loop", 3, {"v": "h"}, node("less", "Sub", "v", 10), results=["less"], device="cpu:0"),
    node("y", "Relu", "loop:1", device="cpu:0", after=["h"]),
    x=np.ones((2, 3), np.float32),
)
TYPES = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
VALUES = {name: np.array([0, 1, -2]).astype(name) for name in [*TYPES, "float16", "float32", "float64"]} | {
    "not/finite": np.array([[np.nan, np.inf], [-np.inf, 0.1]], np.float32),
    "scalar": np.array(2**62 + 1),
    "空": np.zeros((0, 3), np.float32),
}
COPIES = graph(
    *(node(f"copy of {name}", "Identity", name) for name in VALUES),
    inputs=[{"name": name, "dtype": value.dtype.name} for name, value in VALUES.items()],
    outputs=list(VALUES),
)


def stored(name):
    return json.loads((FIXTURES / name).read_text())


def keys_of(document, path=""):
    """The path of every key, at any depth."""
    if isinstance(document, list):
        return {key for each in document for key in keys_of(each, path)}
    pairs = document.items() if isinstance(document, dict) else []
    return {path, *(key for name, each in pairs for key in keys_of(each, f"{path}/{name}"))}


def test_a_graph_that_was_written_by_hand(outputs):
    path = FIXTURES / "graph_v1.json"
    x = np.random.default_rng(0).standard_normal((9, 4), np.float32)
    left = np.minimum(x @ reference.normal((4, 2), 7)[:, :1] / 4 + 0.25, 6)
    assert_close(outputs(path, x=x), {"y": np.maximum(left, 0), "total": 1, "table": [0, 1, -2]})
    assert outputs(path, x=x, flag=False)["y"].tolist() == [[-np.inf]] * 9


@pytest.mark.parametrize("name", ["converted_v1.onnx", "converted_v1.json"])
def test_a_converted_graph(graphrun, outputs, tmp_path, name):
    """CONVERTED went to ONNX, with --external-data, and from there to JSON."""
    x = np.random.default_rng(0).standard_normal((2, 3), np.float32) + 1
    want = {"y": np.maximum(x @ WEIGHTS - 30, 0)}
    assert_close(onnx_runtime(FIXTURES / "converted_v1.onnx", x=x), want)
    assert_close(outputs(FIXTURES / name, "--sim-gpus=1", x=x), want)
    assert_close(outputs(FIXTURES / name), {"y": np.maximum(np.ones((2, 3)) @ WEIGHTS - 30, 0)})

    graphrun("convert", FIXTURES / name, tmp_path / "again.json")
    nodes = json.loads((tmp_path / "again.json").read_text())["nodes"]
    assert having(nodes, name="h", device="gpu:0", expensive=True)
    assert having(nodes, name="y", device="cpu:0", after=["h"])


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "json"])
def test_values(graphrun, outputs, suffix):
    """COPIES saved VALUES as its outputs."""
    path = FIXTURES / f"values_v1.{suffix}"
    got = outputs(COPIES, "--load-inputs", path)
    for name, value in VALUES.items():
        np.testing.assert_array_equal(got[name], value, name, strict=True)
    checked = graphrun("run", COPIES, "--load-inputs", path, "--expect", path, "--json").json["expect"]
    assert {entry["name"] for entry in having(checked, passed=True)} == set(VALUES)


def test_a_checkpoint(graphrun, tmp_path):
    """From one step of train_adam.json, which is ten trips."""
    saved = tmp_path / "next.safetensors"
    flags = ["--load-variables", FIXTURES / "checkpoint_v1.safetensors", "--save-variables", saved]
    graphrun("run", GRAPHS / "train_adam.json", "--sim-gpus=2", *flags)
    want = reference.train_adam(20)
    del want["loss"]
    assert_close(load_file(saved), want)


def test_a_checkpoint_with_counts_of_draws(outputs):
    """From three steps of this graph."""
    noise = node("noise", "RandomUniform", shape=[4], seed=1)
    work = graph(noise, node("n", "AssignAdd", "steps", 1), outputs=["noise", "n"], variables={"steps": 0})
    path = FIXTURES / "checkpoint_v2.safetensors"
    assert {name: value.tolist() for name, value in load_file(path).items()} == {
        "steps": 3,
        "graphrun.draws:noise": [3],
    }
    assert_close(outputs(work, "--load-variables", path), outputs(work, "--steps=4"), 0)


def test_settings(graphrun):
    """From `tune` of SPLIT, with flags that held each setting still. Its 0 streams are the default, 4."""
    run = graphrun("run", *SPLIT, "--config", FIXTURES / "tuned_v1.json", "--json").json
    assert [run[key] for key in ("threads", "inter_op", "intra_op", "streams")] == [5, 3, 2, 4]
    assert routes(run) == set()
    assert {warning["code"] for warning in run["warnings"]} <= {"config-other-machine"}


def test_a_machine(graphrun, explain):
    """From `devices --sim-gpus=1`. The product's time is its work over the file's rate."""
    machine, work = stored("measured_v1.json"), graph(node("y", "MatMul", "x", "x"))
    work["inputs"] = [{"name": "x", "shape": [2048, 2048]}]
    plan = explain(work, "--machine", FIXTURES / "measured_v1.json", "--threads=1")
    rate = machine["devices"][0]["rates"]["product_gflops_per_s"]
    assert plan["predicted_us"] == pytest.approx(2 * 2048**3 / rate / 1e3, rel=0.1)

    plan = explain(SPLIT[0], "--machine", FIXTURES / "measured_v1.json")
    assert [each["model"] for each in plan["devices"]] == [each["model"] for each in machine["devices"]]
    assert (plan["prediction"]["threads"], plan["warnings"]) == (machine["threads"], [])
    assert plan["prediction"]["transfer_us"] >= sum(link["latency_us"] for link in machine["links"])
    assert keys_of(machine) <= keys_of(graphrun("devices", "--sim-gpus=1", "--json").json)


def test_timings(graphrun):
    """From `bench --profile` of five Delays, of which `score` went from 300 us to 500."""
    before, after = stored("before_v1.json"), stored("after_v1.json")
    found = graphrun("diff", FIXTURES / "before_v1.json", FIXTURES / "after_v1.json", "--json").json
    assert (found["before_us"], found["after_us"]) == tuple(x["latency_us"]["p50"] for x in (before, after))
    assert (found["verdict"], [each["name"] for each in found["nodes"]]) == ("slower", ["score"])
    assert found["nodes"][0]["after_us"] - found["nodes"][0]["before_us"] == pytest.approx(200, abs=5)


def test_a_plan(graphrun, explain):
    """From `explain` of SPLIT."""
    found = graphrun("diff", FIXTURES / "plan_v1.json", explain(*SPLIT, "--placement=cpu"), "--json").json
    assert having(found["placement"], name="h", before="gpu:0", after="cpu:0")
    assert (len(found["transfers"]), found["inputs"]) == (2, [])
    assert keys_of(stored("plan_v1.json")) <= keys_of(explain(*SPLIT))


def test_a_trace(trace):
    """From `run` of SPLIT. graphrun reads no trace, so today's must give a script all that this one does."""

    def contents(events):
        kinds = {(event["ph"], event.get("cat"), key) for event in events for key in keys_of(event)}
        return kinds | {
            (span["cat"], span["device"], name) for span in spans(events) for name in span["nodes"]
        }

    then = contents(stored("trace_v1.json")["traceEvents"])
    assert {("op", "gpu:0", "h"), ("op", "cpu:0", "y")} <= then <= contents(trace(*SPLIT))


def test_benchmark_results():
    read = dataclasses.asdict(results.read(FIXTURES / "bench_v1.json"))
    then = stored("bench_v1.json")
    plannings = [planning | {"peak_rss_bytes": []} for planning in then["plannings"]]
    assert read | {"version": 1} == then | {"generations": [], "plannings": plannings}
