"""Replicate, AllReduce, Execute, ParallelExecute, and keyed Send and Recv."""

import numpy as np
import pytest

from tests.cli.support import (
    all_reduce,
    assert_close,
    body,
    declare,
    graph,
    having,
    most_at_once,
    node,
    repeat,
    spans,
)

MACHINES = {
    "gpus": ("gpu", "--sim-gpus=4", "--sim-shuffle=1"),
    "cpus": ("cpu", "--cpu-devices=4"),
    "one thread": ("gpu", "--sim-gpus=4", "--threads=1", "-O0"),
    "fallback": ("gpu",),
}
every_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)


def replicate(name, kind, count, inputs, *nodes, outputs=None):
    """In the body, each input's part is called INPUT_part."""
    inner = body(" ".join(f"{value}_part" for value in inputs), *nodes, outputs=outputs)
    return node(name, "Replicate", *inputs, devices=[f"{kind}:{k}" for k in range(count)], body=inner)


@every_machine
@pytest.mark.parametrize(("rows", "count"), [(8, 4), (7, 3), (2, 4), (5, 1)])
def test_inputs_are_split_and_results_joined(outputs, machine, rows, count):
    nodes = [node("doubled", "Mul", "x_part", 2), node("sum", "ReduceSum", "x_part", keepdims=0)]
    work = graph(
        replicate("all", machine[0], count, ["x"], *nodes, outputs=["doubled", "sum"]),
        outputs=["all", "all:1"],
        inputs=[declare("x", ["n", 3])],
    )
    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    assert_close(
        outputs(work, *machine[1:], x=x),
        {"all": 2 * x, "all:1": [part.sum() for part in np.array_split(x, count)]},
        0,
    )


@every_machine
@pytest.mark.parametrize("op", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(("count", "width"), [(2, 1), (3, 100_003), (4, 3)])
def test_all_reduce_gives_every_replica_the_same_bits(outputs, machine, op, count, width):
    work = graph(
        replicate("all", machine[0], count, ["x"], all_reduce("both", "x_part", op)),
        inputs=[declare("x", [count, width])],
    )
    x = np.random.default_rng(0).standard_normal((count, width), np.float32)
    got = outputs(work, *machine[1:], x=x)
    assert_close(got, {"all": np.tile(getattr(np, op)(x, axis=0), (count, 1))}, 1e-6)
    assert len({row.tobytes() for row in got["all"]}) == 1


@pytest.mark.parametrize("machine", [MACHINES["gpus"], MACHINES["cpus"], MACHINES["fallback"]], ids=str)
def test_replicas_run_at_once(trace, machine):
    work = graph(
        replicate("all", machine[0], 3, ["x"], node("slow", "Delay", "x_part", us=50000)), x=[1.0, 2.0, 3.0]
    )
    delays = spans(trace(work, *machine[1:], "--inter-op=4"), name="all/slow", cat="op")
    assert sorted(delay["replica"] for delay in delays) == [0, 1, 2]
    assert most_at_once(delays) == 3


@every_machine
def test_a_mirrored_variable_has_a_copy_for_each_replica(outputs, machine):
    def add(name):
        return replicate(name, machine[0], 3, ["x"], node("add", "AssignAdd", "v", "x_part"))

    nodes = [
        add("once"),
        add("twice"),
        node("first", "Identity", "v"),
        node("set", "Assign", "v", [100]),
        add("again"),
    ]
    work = graph(*nodes, outputs=["twice", "first", "again", "v"], variables={"v": [10]}, x=[1, 2, 3])
    assert_close(
        outputs(work, *machine[1:]),
        {"twice": [12, 14, 16], "first": [12], "again": [101, 102, 103], "v": [101]},
    )


def test_replicas_draw_different_random_numbers(outputs):
    work = graph(replicate("all", "gpu", 3, [], node("draw", "RandomUniform", shape=[4])))
    assert len(np.unique(outputs(work)["all"])) == 12


def test_core_names_a_replicas_own_device(explain):
    inner = body("part", node("a", "Neg", "part"), node("b", "Abs", "a", device="core:1"))
    work = graph(
        node("all", "Replicate", "x", devices=[["gpu:0", "gpu:1"], ["gpu:2", "gpu:3"]], body=inner),
        x=[1.0, 2.0],
    )
    placed = {(entry["name"], entry.get("replica")): entry["device"] for entry in explain(work)["nodes"]}
    assert [placed[f"all/{name}", replica] for replica in (0, 1) for name in "ab"] == [
        f"gpu:{k}" for k in range(4)
    ]


def test_an_execute_runs_on_one_device(outputs, trace):
    inner = body(
        "v", node("a", "Neg", "v"), node("b", "Add", "a", "far"), node("c", "AssignAdd", "total", "b")
    )
    work = graph(
        node("far", "Abs", "x", device="gpu:1"),
        node("program", "Execute", "x", body=inner, device="gpu:0"),
        variables={"total": [1.0]},
        x=[-2.0],
    )
    assert outputs(work, "--sim-gpus=2")["program"] == [5]
    kernels = spans(trace(work, "--sim-gpus=2", "-O0"), cat="op")
    assert {kernel["device"] for kernel in kernels if kernel["name"].startswith("program/")} == {"gpu:0"}


def test_the_regions_of_a_parallel_execute_overlap_and_give_their_results_in_order(outputs, trace):
    regions = [
        body("", node("a", "Delay", "x", us=50000), node("b", "Neg", "a"), outputs=["b", "a"]),
        body("", node("c", "Delay", "y", us=50000)),
    ]
    work = graph(
        node("both", "ParallelExecute", regions=regions), outputs=["both:0", "both:1", "both:2"], x=1, y=2
    )
    assert [int(value) for value in outputs(work).values()] == [-1, 1, 2]
    assert most_at_once(spans(trace(work, "--inter-op=2"), op="Delay")) == 2


def exchange(*regions):
    return node(
        "both", "ParallelExecute", regions=[body("", *nodes, outputs=results) for nodes, results in regions]
    )


@every_machine
def test_regions_converse_by_key_on_each_trip_and_replica(outputs, machine):
    asker = [node("ask", "Send", "v_part", key="question"), node("answer", "Recv", key="answer")]
    host = [
        node("heard", "Recv", key="question", device="cpu:0"),
        node("tripled", "Mul", "heard", 3, device="cpu:0"),
        node("reply", "Send", "tripled", key="answer", device="cpu:0"),
    ]
    step = replicate("all", machine[0], 2, ["v"], exchange((asker, ["answer"]), (host, [])))
    work = graph(repeat("loop", 4, {"v": "x"}, step, results=["all"]), outputs=["loop:1"], x=[1, 2, 3])
    assert outputs(work, *machine[1:])["loop:1"].tolist() == [81, 162, 243]


def test_a_send_runs_though_nothing_uses_what_arrives(trace):
    sender = [node("slow", "Delay", "x", us=10), node("send", "Send", "slow", key="k")]
    work = graph(exchange((sender, []), ([node("recv", "Recv", key="k")], [])), outputs=["x"], x=1)
    assert len(spans(trace(work), op="Delay")) == 1


SEND, RECV = node("send", "Send", "x", key="ping"), node("recv", "Recv", key="ping")


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (exchange(([SEND], ["x"]), ([], [])), ['"ping"', "Recv"]),
        (exchange(([], ["x"]), ([RECV], [])), ['"ping"', "Send"]),
        (exchange(([SEND], ["x"]), ([node("recv", "Recv", key="pong")], [])), ['"ping"', '"pong"']),
        (exchange(([SEND, SEND | {"name": "again"}], ["x"]), ([RECV], [])), ['"ping"']),
        (
            exchange(
                ([RECV, node("a", "Send", "recv", key="pong")], ["x"]),
                ([node("b", "Recv", key="pong"), node("c", "Send", "b", key="ping")], []),
            ),
            ["cycle", "both/a", "both/c"],
        ),
        (exchange(([repeat("loop", 2, {}, SEND)], ["x"]), ([RECV], [])), ['"ping"']),
        (all_reduce("alone", "x"), ['"alone"', "Replicate"]),
        (node("alone", "Neg", "x", device="core:0"), ['"alone"', "Replicate"]),
        (replicate("all", "gpu", 2, ["x"], all_reduce("odd", "x_part", "median")), ['"all/odd"', '"median"']),
        (replicate("all", "gpu", 2, ["x"], all_reduce("uneven", "x_part")), ['"all/uneven"', "[2]", "[1]"]),
        (
            replicate("all", "gpu", 2, ["x"], node("far", "Neg", "x_part", device="core:1")),
            ['"all/far"', "core:1"],
        ),
        (replicate("all", "gpu", 0, ["x"], node("a", "Neg", "x_part")), ['"all"', "devices"]),
        (replicate("all", "gpu", 2, ["scalar"], node("a", "Neg", "scalar_part")), ['"all', "scalar"]),
        (
            replicate("all", "gpu", 2, [], replicate("inner", "gpu", 2, [], node("a", "Neg", "x"))),
            ['"all/inner"'],
        ),
    ],
)
def test_a_misuse_is_refused_at_load(refusal, bad, words):
    said = refusal(graph(bad, x=[1.0, 2.0, 3.0], scalar=1.0))
    assert all(word in said for word in words), said


def test_replicas_that_fall_back_to_one_device_say_so(graphrun, refusal):
    work = graph(replicate("all", "gpu", 2, ["x"], all_reduce("sum", "x_part")), x=[1, 2])
    result = graphrun("run", work, "--json").json
    assert [device["name"] for device in result["devices"]] == ["cpu:0"]
    assert having(result["outputs"], data=[3, 3]) and result["warnings"]
    assert "gpu:0" in refusal(work, "--strict-placement")
