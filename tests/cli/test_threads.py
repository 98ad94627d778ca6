"""Thread counts are obeyed, and do not change results."""

import json
import os

import numpy as np
import pytest

from tests.cli.support import GRAPHS, declare, end, graph, having, most_at_once, node, spans

BRANCHES = GRAPHS / "branches.json"
PRODUCTS = graph(
    node("ab", "MatMul", "a", "b"),
    node("ba", "MatMul", "b", "a"),
    node("both", "Add", "ab", "ba"),
    node("total", "ReduceSum", "both"),
    inputs=[declare("a", [300, 300]), declare("b", [300, 300])],
    outputs=["both", "total"],
)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_exactly_inter_op_nodes_overlap(graphrun, tmp_path, count):
    result = graphrun("run", BRANCHES, f"--inter-op={count}", "--trace", tmp_path / "t.json", "--json").json
    delays = spans(json.loads((tmp_path / "t.json").read_text())["traceEvents"], op="Delay")
    assert len(delays) == 4
    assert most_at_once(delays) == result["max_overlap"] == result["inter_op"] == count


def test_threads_bounds_the_workers(trace):
    assert most_at_once(spans(trace(BRANCHES, "--threads=3"), op="Delay")) == 3


def test_the_default_thread_count_follows_the_affinity_mask(graphrun):
    one = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    assert graphrun("run", PRODUCTS, "--json", **one).json["threads"] == 1
    assert graphrun("run", PRODUCTS, "--json", "--intra-op=3", **one).json["threads"] == 3
    assert graphrun("devices", "--json", **one).json["threads"] == 1


def test_with_one_thread_no_library_starts_a_pool(running):
    convolution = graph(
        node("y", "Conv", "x", "w"), inputs=[declare("x", [1, 32, 64, 64]), declare("w", [32, 32, 3, 3])]
    )
    for work in (PRODUCTS, convolution):
        process = running(work, "--inter-op=1", "--intra-op=1", "--duration=60")
        process.wait_until_busy()
        # One computes, and one waits for Ctrl-C.
        assert len(process.threads()) == 2


def test_the_summary_says_when_a_setting_cannot_matter(graphrun):
    chain = graph(node("a", "Delay", "x", us=1000), node("b", "Delay", "a", us=1000), x=[1.0])
    assert "at most 1 node ran at once" in graphrun("run", chain, "--inter-op=8").stdout
    for flags, words in [
        (["--intra-op=2"], "--intra-op above 1 did nothing"),
        (["--threads=2", "--inter-op=8"], "--threads=2 caps"),
        (["--streams=2"], "--streams did nothing"),
    ]:
        assert words in graphrun("run", chain, *flags).stdout
    product = graph(node("y", "MatMul", "x", "x"), inputs=[declare("x", [512, 512])])
    assert "did nothing" not in graphrun("run", product, "--intra-op=2", "--deterministic").stdout


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_long_sum_of_ones_is_exact(outputs, threads):
    # An input whose name holds "mask" is generated as ones, and unlike a constant is not folded.
    ones = graph(node("sum", "ReduceSum", "mask", keepdims=0), inputs=[declare("mask", [2**25])])
    assert outputs(ones, f"--threads={threads}")["sum"] == 2**25


def test_deterministic_runs_have_the_same_bits_at_any_thread_count(outputs):
    settings = [["--threads=1"], ["--threads=2"], ["--inter-op=3", "--intra-op=5"]]
    runs = [outputs(PRODUCTS, "--deterministic", *flags) for flags in settings]
    assert len({run["both"].tobytes() + run["total"].tobytes() for run in runs}) == 1


@pytest.mark.parametrize("flags", ["--threads=1", "--threads=4", "--sim-gpus=1 --device=gpu:0"])
def test_denormals_are_kept_unless_flushed_on_every_worker(outputs, flags):
    tiny = np.full((512, 512), 2.0**-140, np.float32)
    work = graph(
        node("scaled", "Mul", "w", 2.0),
        node("product", "MatMul", "x", "w"),
        inputs=[declare("x", [64, 512]), declare("w", [512, 512])],
        outputs=["scaled", "product"],
    )
    inputs = {"x": np.ones((64, 512), np.float32), "w": tiny}
    kept = outputs(work, *flags.split(), **inputs)
    assert (kept["scaled"] == 2.0**-139).all() and (kept["product"] == 2.0**-131).all()
    flushed = outputs(work, *flags.split(), "--flush-denormals", **inputs)
    assert not flushed["scaled"].any() and not flushed["product"].any()


def test_a_control_edge_orders_nodes_that_share_no_value(trace):
    work = graph(node("first", "Delay", "x", us=20000), node("second", "Neg", "x", after=["first"]), x=[1.0])
    events = trace(work, "--inter-op=4")
    assert end(*spans(events, name="first")) <= spans(events, name="second")[0]["ts"]


def test_the_expensive_key_overrides_the_estimated_cost(graphrun):
    work = graph(
        node("cheap", "Neg", "x"),
        node("slow", "Delay", "x", us=2000),
        node("forced_out", "Abs", "x", expensive=True),
        node("forced_in", "Delay", "x", us=2000, expensive=False),
        outputs=["cheap", "slow", "forced_out", "forced_in"],
        x=[1.0],
    )
    nodes = graphrun("run", work, "--inter-op=2", "--profile", "--json").json["nodes"]
    assert {entry["name"] for entry in having(nodes, inline=True)} == {"cheap", "forced_in"}
    assert {entry["name"] for entry in having(nodes, inline=False)} == {"slow", "forced_out"}


def test_cpu_devices_follow_the_numa_nodes_and_still_compute(graphrun):
    if len(os.sched_getaffinity(0)) < os.sysconf("SC_NPROCESSORS_ONLN"):
        pytest.skip("the affinity mask would leave out some of the synthetic machine")
    machine = os.environ | {"HWLOC_SYNTHETIC": "package:2 [numa] core:4 pu:1"}
    listed = graphrun("devices", "--cpu-devices=3", "--json", env=machine).json["devices"]
    assert [(entry["processors"], entry["numa_nodes"]) for entry in listed] == [
        ([0, 1], [0]),
        ([2, 3], [0]),
        ([4, 5, 6, 7], [1]),
    ]
    work = graph(
        node("a", "Expand", "x", [300, 300], device="cpu:0"),
        node("b", "MatMul", "a", "a", device="cpu:2"),
        node("c", "ReduceMax", "b", keepdims=0, device="cpu:1"),
        x=[2.0],
    )
    assert graphrun("run", work, "--cpu-devices=3", "--json", env=machine).json["outputs"][0]["data"] == [
        1200
    ]


def hwloc_xml(processors):
    def element(kind, index, bits, inner=""):
        sets = f'cpuset="{bits:#x}" complete_cpuset="{bits:#x}" nodeset="0x1" complete_nodeset="0x1"'
        return f'<object type="{kind}" os_index="{index}" {sets}>{inner}</object>'

    every = (1 << processors) - 1
    inner = element("NUMANode", 0, every) + "".join(element("PU", k, 1 << k) for k in range(processors))
    return f'<?xml version="1.0"?>\n<topology version="2.0">{element("Machine", 0, every, inner)}</topology>'


@pytest.mark.parametrize("variable", ["HWLOC_SYNTHETIC", "HWLOC_XMLFILE"])
@pytest.mark.parametrize("described", [1, 8])
def test_threads_stay_in_the_affinity_mask_whatever_hwloc_is_told(
    graphrun, running, monkeypatch, tmp_path, variable, described
):
    usable = os.sched_getaffinity(0)
    if len(usable) < 2:
        pytest.skip("it needs two processors")
    (tmp_path / "machine.xml").write_text(hwloc_xml(described))
    description = f"core:{described} pu:1" if variable == "HWLOC_SYNTHETIC" else tmp_path / "machine.xml"
    monkeypatch.setenv(variable, str(description))
    work = graph(node("a", "Neg", "x", device="cpu:0"), node("b", "Neg", "a", device="cpu:1"), x=[2.0])
    os.sched_setaffinity(0, mask := {max(usable)})
    try:
        assert graphrun("run", work, "--json").json["threads"] == 1
        process = running(work, "--cpu-devices=2", "--threads=2", "--duration=600")
    finally:
        os.sched_setaffinity(0, usable)
    process.wait_until_busy()
    assert all(os.sched_getaffinity(int(thread.name)) == mask for thread in process.threads())
