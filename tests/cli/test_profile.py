"""The profile, its findings, and the trace of a run that fails."""

import json
import os
import random

import pytest

from tests.cli.support import GRAPHS, declare, end, graph, having, node, repeat, spans

PRODUCT = graph(node("y", "MatMul", "a", "b"), inputs=[declare("a", [256, 256]), declare("b", [256, 256])])


def names_in(path):
    return [span["name"] for span in spans(json.loads(path.read_text())["traceEvents"], cat="op")]


@pytest.mark.parametrize("machine", [[], ["--sim-gpus=1", "--device=gpu:0"]], ids=str)
def test_a_failed_run_leaves_the_trace_of_what_ran(graphrun, tmp_path, machine):
    work = graph(
        node("first", "Delay", "x", us=10),
        node("bad", "Gather", "first", "i"),
        node("never", "Delay", "bad", us=10),
        x=[1.0, 2.0],
        i=[5],
    )
    done = graphrun("run", work, "--trace", tmp_path / "t.json", *machine, status=1)
    assert names_in(tmp_path / "t.json") == ["first", "bad"] and '"bad"' in done.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [span["name"] for span in spans(events, failed=True)] == ([] if machine else ["bad"])


def test_a_run_that_times_out_leaves_the_trace_of_what_ran(graphrun, tmp_path):
    work = graph(node("long", "Delay", "x", us=600e6), node("never", "Delay", "long", us=10), x=[1.0])
    graphrun("run", work, "--trace", tmp_path / "t.json", "--timeout=1", status=1)
    assert names_in(tmp_path / "t.json") == ["long"]


def test_a_failure_in_the_warm_up_says_why_there_is_no_trace(graphrun, tmp_path):
    work = graph(node("bad", "Gather", "x", "i"), x=[1.0, 2.0], i=[5])
    done = graphrun("bench", work, "--trace", tmp_path / "t.json", status=1)
    assert "--warmup=0" in done.stderr and not (tmp_path / "t.json").exists()


def profile_and_trace(graphrun, tmp_path, work, *flags):
    result = graphrun("run", work, "--profile", "--json", "--trace", tmp_path / "t.json", *flags).json
    return result, json.loads((tmp_path / "t.json").read_text())


def findings(graphrun, work, *flags):
    return {
        entry["code"]: entry
        for entry in graphrun("run", work, "--profile", "--json", *flags).json["findings"]
    }


@pytest.mark.parametrize(
    ("work", "flags"),
    [
        (GRAPHS / "branches.json", "--inter-op=2"),
        (GRAPHS / "two_devices.json", "--sim-gpus=1"),
        (GRAPHS / "train_host_region.json", "--sim-gpus=2"),
        (GRAPHS / "collatz.json", "--threads=1"),
        (PRODUCT, "--threads=2 --inter-op=1"),
        (graph(node("where", "NonZero", "x"), node("y", "Neg", "where"), x=[0.0, 1.0]), ""),
    ],
)
def test_compute_copies_waiting_and_overhead_sum_to_the_step_on_each_thread(graphrun, tmp_path, work, flags):
    steps = 3
    result, trace = profile_and_trace(graphrun, tmp_path, work, f"--steps={steps}", *flags.split())
    threads = result["profile"]["threads"]
    for thread in threads:
        parts = [thread[f"{part}_us"] for part in ("compute", "copies", "waiting", "overhead")]
        assert min(parts) >= 0 and sum(parts) == pytest.approx(result["latency_us"]["mean"])

    events = trace["traceEvents"]
    kernels = sum(span["dur"] for span in spans(events, cat="op") if "kernel" in span) / steps
    assert sum(entry["step_us"] for entry in result["nodes"]) == pytest.approx(kernels)
    assert sum(entry["step_us"] for entry in result["profile"]["devices"]) == pytest.approx(kernels)
    copies = sum(span["dur"] for span in spans(events, cat="copy")) / steps
    assert sum(entry["step_us"] for entry in result["profile"]["operators"]) == pytest.approx(
        kernels + copies
    )
    assert sum(thread["copies_us"] for thread in threads) == pytest.approx(copies)
    with_help = sum(entry["step_us"] * entry["threads"] for entry in result["nodes"])
    assert sum(thread["compute_us"] for thread in threads) == pytest.approx(with_help)
    assert 0 < result["profile"]["critical_path"]["total_us"] <= result["latency_us"]["mean"] * (1 + 1e-9)


def test_a_thread_waits_while_its_value_is_on_a_gpu(graphrun):
    work = graph(
        node("far", "Delay", "x", us=50_000, device="gpu:0"), node("y", "Neg", "far", device="cpu:0"), x=[1.0]
    )
    threads = graphrun("run", work, "--sim-gpus=1", "--threads=1", "--profile", "--json").json["profile"][
        "threads"
    ]
    assert having(threads, name="gpu:0 (simulated) stream 0")[0]["compute_us"] >= 50_000
    worker = having(threads, name="worker 0")[0]
    assert (
        worker["waiting_us"] > 0
        and worker["waiting_us"] + worker["overhead_us"] + worker["compute_us"] >= 50_000
    )


def test_a_worker_that_helps_with_a_kernel_is_computing(graphrun):
    if len(os.sched_getaffinity(0)) < 2 or graphrun("run", PRODUCT, "--json").json["threads"] < 2:
        pytest.skip("one core")
    result = graphrun(
        "run", PRODUCT, "--threads=2", "--inter-op=1", "--duration=1", "--profile", "--json"
    ).json
    assert 1 < result["nodes"][0]["threads"] <= 2
    assert all(thread["compute_us"] > 0 for thread in result["profile"]["threads"])


def test_rates_are_the_work_over_the_time_and_shares_are_of_the_peaks(graphrun):
    result = graphrun("run", PRODUCT, "--threads=1", "--steps=2", "--profile", "--json").json
    (entry,), peaks = result["nodes"], result["profile"]["peaks"]
    assert entry["gflops_per_s"] == pytest.approx(2 * 2 * 256**3 / entry["total_us"] / 1e3)
    assert entry["gb_per_s"] == pytest.approx(2 * 3 * 4 * 256**2 / entry["total_us"] / 1e3)
    assert entry["share_of_peak_flops"] == pytest.approx(entry["gflops_per_s"] / peaks["gflops_per_s"])
    assert entry["share_of_peak_bandwidth"] == pytest.approx(entry["gb_per_s"] / peaks["gb_per_s"])


def test_a_simulated_gpu_has_no_peak(graphrun):
    result = graphrun("run", PRODUCT, "--sim-gpus=1", "--device=gpu:0", "--profile", "--json").json
    assert result["nodes"][0]["gflops_per_s"] > 0 and "share_of_peak_flops" not in result["nodes"][0]


def longest_chain(events, needs):
    """The names on it. A node is charged with the gap before it, since one thread runs them all."""
    chains, free_at = {}, 0
    for span in spans(events):
        length, names = max((chains[name] for name in needs[span["name"]]), default=(0, []))
        chains[span["name"]] = (length + end(span) - free_at, [*names, span["name"]])
        free_at = end(span)
    return max(chains.values())[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_critical_path_is_the_longest_chain_in_the_trace(graphrun, tmp_path, seed):
    dice = random.Random(seed)
    needs = {"n0": []}
    for k in range(1, 12):
        needs[f"n{k}"] = dice.sample(sorted(needs), min(k, dice.randint(1, 2)))
    nodes = [node(name, "Delay", "x", after=needs[name], us=dice.randrange(100, 5000)) for name in needs]
    result, trace = profile_and_trace(
        graphrun, tmp_path, graph(*nodes, outputs=list(needs), x=[1.0]), "--threads=1"
    )
    wanted = longest_chain(trace["traceEvents"], needs)
    path = result["profile"]["critical_path"]
    assert [entry["name"] for entry in path["nodes"]] == wanted
    assert path["compute_us"] == pytest.approx(
        sum(spans(trace["traceEvents"], name=name)[0]["dur"] for name in wanted)
    )
    # A Delay cannot be split, so no number of threads beats its chain.
    most = result["profile"]["most_speed_up"]
    assert most["side_by_side"] == pytest.approx(result["latency_us"]["mean"] / path["total_us"])
    assert (
        most["any_threads"] == pytest.approx(most["side_by_side"])
        and most["twice_the_threads"] <= most["any_threads"]
    )


def test_the_critical_path_goes_through_every_trip_of_a_loop_and_across_devices(graphrun):
    trip = [
        node("there", "Delay", "v", us=100_000, device="gpu:0"),
        node("here", "Delay", "there", us=100, device="cpu:0"),
    ]
    work = graph(repeat("loop", 4, {"v": "x"}, *trip, results=["here"]), outputs=["loop:1"], x=[1.0])
    path = graphrun("run", work, "--sim-gpus=1", "--profile", "--json").json["profile"]["critical_path"]
    assert path["compute_us"] >= 4 * 100_100 and path["copies_us"] > 0
    assert [entry["name"] for entry in having(path["nodes"], op="Delay")] == ["loop/there", "loop/here"]


def test_a_chain_is_found_to_gain_nothing_from_inter_op_and_branches_to_gain(graphrun):
    chain = graph(node("a", "Delay", "x", us=200_000), node("b", "Delay", "a", us=100), x=[1.0])
    found = findings(graphrun, chain, "--inter-op=4")
    assert "--inter-op cannot help" in found["one-chain"]["detail"] and "side-by-side" not in found
    assert found["hot-node"]["nodes"] == ["a"] and "idle-workers" in found and "cold" in found
    found = findings(graphrun, GRAPHS / "branches.json", "--inter-op=1", "--warmup=1")
    assert "--inter-op allows 1" in found["side-by-side"]["detail"] and not {"one-chain", "cold"} & set(found)


@pytest.mark.parametrize(("second", "named"), [("cpu:0", ["away"]), ("gpu:0", None)])
def test_a_value_that_crosses_and_returns_for_one_node_is_found(graphrun, second, named):
    work = graph(
        node("first", "Neg", "x", device="cpu:0"),
        node("away", "Exp", "first", device="gpu:0"),
        node("second", "Abs", "away", device=second),
        node("last", "Sqrt", "second", device="cpu:0"),
        x=[1.0, 2.0],
    )
    found = findings(graphrun, work, "--sim-gpus=1", "-O0", "--warmup=1").get("round-trip", {})
    assert found.get("nodes") == named
    if named:
        assert '"first" crosses to gpu:0 (simulated) and back' in found["detail"]
        assert "2 transfers of 16 B" in found["evidence"] and "simulated" in found["evidence"]


def test_a_long_run_keeps_no_warm_up_and_says_what_it_dropped(graphrun, tmp_path):
    work = graph(node("a", "Delay", "x", us=1), node("b", "Delay", "a", us=1), x=[1.0])
    result, trace = profile_and_trace(
        graphrun, tmp_path, work, "--warmup=50", "--steps=100", "--trace-limit=21"
    )
    assert [span["step"] for span in spans(trace["traceEvents"])] == [k // 2 for k in range(21)]
    assert (
        trace["droppedEvents"] == 179
        and "179 events" in having(result["warnings"], code="trace-truncated")[0]["detail"]
    )
    assert [entry["calls"] for entry in result["nodes"]] == [100, 100]
    assert (result["profile"]["steps"], result["profile"]["partial"]) == (10, False)
    assert result["profile"]["step_us"] == pytest.approx(sum(result["samples_us"][:10]) / 10)
    assert (
        "the first 10 steps" in graphrun("run", work, "--steps=100", "--trace-limit=21", "--profile").stdout
    )


def test_a_step_with_too_many_events_is_profiled_from_its_start(graphrun):
    profile = graphrun("run", GRAPHS / "collatz.json", "--trace-limit=5", "--profile", "--json").json[
        "profile"
    ]
    assert profile["partial"] and profile["step_us"] > 0


def test_the_terminal_shows_each_part_and_ends_with_the_findings(graphrun):
    text = graphrun("run", GRAPHS / "two_devices.json", "--sim-gpus=1", "--profile").stdout
    parts = [
        "by node",
        "by operator",
        "by device",
        "measured peaks",
        "by thread",
        "critical path:",
        "\nfindings\n",
    ]
    assert sorted(parts, key=text.index) == parts


@pytest.mark.parametrize("machine", [["--placement=cpu"], ["--sim-gpus=1", "--device=gpu:0"]], ids=str)
def test_explain_names_the_kernels_that_a_run_uses(graphrun, explain, machine):
    work = GRAPHS / "two_devices.json"
    planned = {entry["name"]: entry["kernels"] for entry in explain(work, *machine)["nodes"]}
    ran = graphrun("run", work, "--profile", "--json", *machine).json["nodes"]
    assert planned == {name: [entry["kernel"]] for entry in ran for name in entry["nodes"]}
    assert ran[0]["kernel"] in graphrun("explain", work, "--node", ran[0]["name"], *machine).stdout


def test_explain_names_no_kernel_on_a_device_that_is_absent(explain):
    assert having(explain(GRAPHS / "two_devices.json")["nodes"], name="h")[0]["kernels"] == []


def test_a_report_holds_no_results_and_its_path_is_checked_first(graphrun, refusal, tmp_path):
    work = graph(node("y", "Neg", "x"), x=[7654321])
    assert "7654321" in graphrun("run", work, "--report", tmp_path / "r.html", "--json").stdout
    assert "-7654321" not in (tmp_path / "r.html").read_text()
    assert "absent" in refusal(work, "--report", tmp_path / "absent" / "r.html")
    assert "two flags" in refusal(work, "--report", tmp_path / "r.html", "--trace", tmp_path / "r.html")
