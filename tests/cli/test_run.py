"""The flags and results of `run` and `bench`, and the trace."""

import itertools
import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from tests.cli.support import GRAPHS, assert_close, body, declare, end, graph, having, node, spans, tensor

COUNTER, FUSION, TWO_DEVICES = (GRAPHS / f"{name}.json" for name in ("counter", "fusion", "two_devices"))
COPY = graph(node("y", "Identity", "x"), inputs=[declare("x", ["n"])])


@pytest.mark.parametrize("command", ["run", "bench --steps=2 --warmup=1", "partition", "explain", "check"])
def test_every_planning_command_describes_the_plan(graphrun, command):
    result = graphrun(*command.split(), TWO_DEVICES, "--sim-gpus=3", "--json").json
    assert [(d["name"], d["simulated"], bool(d["model"])) for d in result["devices"]] == [
        ("cpu:0", False, True),
        ("gpu:0", True, True),
    ]
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": [8, 4], "source": "default"}]
    assert [(t["tensor"], t["bytes"], t["count"]) for t in result["transfers"]] == [
        ("x", 128, 1),
        ("h", 64, 1),
    ]
    assert result["arena_bytes"] >= 128 + 64 and result["weight_bytes"] >= 32
    assert result["flops_per_step"] > 2 * 8 * 4 * 2 and result["warnings"] == []


def test_a_run_reports_its_settings_and_times(graphrun):
    flags = ["--steps=50", "--warmup=2", "--threads=4", "--inter-op=3", "--intra-op=2", "--streams=5"]
    result = graphrun("run", TWO_DEVICES, "--sim-gpus=1", "--json", *flags).json
    assert [result[key] for key in ("steps", "warmup", "threads", "inter_op", "intra_op", "streams")] == [
        50,
        2,
        4,
        3,
        2,
        5,
    ]
    latency, samples = result["latency_us"], result["samples_us"]
    ranked = [latency[key] for key in ("min", "p50", "p90", "p99", "max")]
    assert ranked == sorted(ranked) and len(samples) == 50
    assert [latency[key] for key in ("min", "max", "mean")] == pytest.approx(
        [min(samples), max(samples), np.mean(samples)]
    )
    assert result["gflops_per_s"] == pytest.approx(result["flops_per_step"] / latency["min"] / 1e3)
    assert result["load_ms"] > 0 and result["peak_rss_bytes"] > 1e6


def test_flops_count_only_the_work_that_runs(graphrun):
    work = graph(
        node("unused", "MatMul", "a", "b"),
        node("folded", "MatMul", [[1.0]], [[2.0]]),
        node("y", "MatMul", "b", "c"),
        outputs=["y", "folded"],
        inputs=[declare("a", [9, 3]), declare("b", [3, 5]), declare("c", [5, 7])],
    )
    assert graphrun("run", work, "--json").json["flops_per_step"] == 2 * 3 * 5 * 7


def test_run_takes_one_step_and_variables_are_reset_after_a_warm_up(graphrun):
    def count(*flags):
        result = graphrun("run", COUNTER, "--json", *flags).json
        return result["warmup"], result["steps"], result["outputs"][0]["data"][0]

    assert count() == (0, 1, 1)
    assert count("--warmup=7", "--steps=3") == (7, 3, 3)
    assert count("--steps=500", "--duration=0.000001") == (0, 500, 500)
    _, steps, counted = count("--steps=1", "--duration=0.2")
    assert steps == counted > 1


def test_random_state_moves_with_each_step_and_is_reset_after_a_warm_up(outputs):
    work = graph(node("y", "RandomUniform", shape=[8]))
    first = outputs(work)["y"]
    assert (outputs(work, "--warmup=5")["y"] == first).all() and (
        outputs(work, "--steps=2")["y"] != first
    ).all()


def test_bench_warms_up_takes_many_steps_and_warns_of_a_constant_output(graphrun):
    result = graphrun(
        "bench", graph(node("fixed", "Neg", 1), node("y", "Neg", "x"), outputs=["fixed", "y"], x=1), "--json"
    ).json
    assert result["warmup"] > 0 and result["steps"] >= 30
    assert len(result["samples_us"]) == min(result["steps"], 10_000)
    (warning,) = result["warnings"]
    assert warning["code"] == "constant-output" and '"fixed"' in warning["detail"]


def test_an_unbound_dimension_is_1_but_bench_allows_that_only_for_a_leading_one(graphrun):
    work = graph(node("y", "Neg", "x"), inputs=[declare("x", ["batch", "length"])])
    result = graphrun("run", work, "--dim=batch=3", "--json").json
    assert result["outputs"][0]["shape"] == [3, 1] and '"length"' in result["warnings"][0]["detail"]
    assert "--dim length=" in graphrun("bench", work, status=2).stderr
    graphrun("bench", work, "--dim=length=5", "--steps=1", "--warmup=0")


def test_dim_overrides_the_size_of_a_default(graphrun):
    (x,) = graphrun("run", FUSION, "--dim=batch=100", "--json").json["inputs"]
    assert (x["shape"], x["source"]) == ([100, 4], "generated")


def test_outputs_are_listed_up_to_64_elements(graphrun):
    assert len(graphrun("run", COPY, "--dim=n=64", "--json").json["outputs"][0]["data"]) == 64
    assert graphrun("run", COPY, "--dim=n=65", "--json").json["outputs"] == [
        {"name": "y", "dtype": "float32", "shape": [65]}
    ]
    odd = graphrun("run", COPY, "--input=x=[0.1,NaN,-Infinity]", "--json").json
    assert odd["outputs"][0]["data"] == [0.1, "nan", "-inf"]


def test_fetch_and_target_replace_the_outputs(graphrun, trace):
    assert [
        value["name"] for value in graphrun("run", FUSION, "--fetch=gate*", "--json").json["outputs"]
    ] == ["gate", "gated"]
    flags = ["--sim-gpus=1", "--target=h"]
    result = graphrun("run", TWO_DEVICES, *flags, "--json").json
    assert result["outputs"] == having(result["transfers"], to="cpu:0") == []
    assert [span["name"] for span in spans(trace(TWO_DEVICES, *flags), cat="op")] == ["h"]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".json"])
def test_generated_inputs_can_be_saved_and_loaded(graphrun, outputs, tmp_path, suffix):
    path = tmp_path / f"inputs{suffix}"
    assert (
        "generated from seed 7"
        in graphrun("run", COPY, "--dim=n=9", "--seed=7", "--save-inputs", path).stdout
    )
    loaded = outputs(COPY, "--load-inputs", path)
    assert_close(loaded, outputs(COPY, "--dim=n=9", "--seed=7"), 0)
    assert (loaded["y"] != outputs(COPY, "--dim=n=9")["y"]).all()


def test_an_input_comes_from_npy_pb_or_a_literal_and_goes_to_safetensors(graphrun, tmp_path):
    x = np.array([1.5, -2], np.float32)
    np.save(tmp_path / "x.npy", x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "x.pb")
    for value in ("x.npy", "x.pb", "[1.5,-2]"):
        graphrun("run", COPY, "--input", f"x={value}", "--save-outputs=y.safetensors", cwd=tmp_path)
        assert_close(load_file(tmp_path / "y.safetensors"), {"y": x}, 0)


def test_generated_token_ids_stay_within_their_table(outputs):
    work = graph(node("y", "Gather", [10, 20, 30], "ids"), inputs=[declare("ids", [500], "int64")])
    assert set(outputs(work)["y"]) == {10, 20, 30}
    work["nodes"] = [node("y", "Loop", 1, None, body=body("i c", *work["nodes"], outputs=["c", "y"]))]
    assert set(outputs(work)["y"][0]) == {10, 20, 30}


@pytest.mark.parametrize(
    ("given", "dtype", "outcome"),
    [
        (np.array([1, -7]), "int32", "exact"),
        (np.array([1, 2**24]), "float32", "exact"),
        (np.array([3.0, -0.0], np.float32), "uint8", "exact"),
        (np.array([0.5, np.nan, np.inf]), "float32", "exact"),
        (np.array([0, 1]), "bool", "exact"),
        (np.array([0.1]), "float32", "rounded"),
        (np.array([1e300]), "float32", "refused"),
        (np.array([0.1]), "float16", "refused"),
        (np.array([2**24 + 1]), "float32", "refused"),
        (np.array([2**53 + 1]), "float64", "refused"),
        (np.array([2**63 - 1]), "float64", "refused"),
        (np.array([2**31]), "int32", "refused"),
        (np.array([-1]), "uint64", "refused"),
        (np.array([0.5], np.float32), "int64", "refused"),
        (np.array([2.0**63]), "int64", "refused"),
        (np.array([np.nan], np.float32), "int32", "refused"),
        (np.array([2]), "bool", "refused"),
    ],
    ids=str,
)
def test_an_input_of_another_type_is_converted_only_if_no_value_changes(
    graphrun, refusal, tmp_path, given, dtype, outcome
):
    np.save(tmp_path / "x.npy", given)
    args = [
        graph(node("y", "Identity", "x"), inputs=[declare("x", ["n"], dtype)]),
        f"--input=x={tmp_path}/x.npy",
    ]
    if outcome == "refused":
        assert f"{given.dtype}, not {dtype}" in refusal(*args)
        return
    done = graphrun("run", *args, "--save-outputs", tmp_path / "y.npz")
    assert ("rounded" in done.stderr) == (outcome == "rounded")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], given.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("got", "want", "flags", "status"),
    [
        ([10.0, 0.0009], [10, 0], [], 0),
        ([10.0, 0.0011], [10, 0], [], 3),
        ([100.0, 0.009], [100, 0], [], 3),
        ([100.0, 0.011], [100, 0], ["--atol=0.02"], 0),
        ([101.0], [100], ["--rtol=0.02"], 0),
        ([100.001], [100], ["--rtol=0", "--atol=0"], 3),
        ([0.1], [0.1], ["--rtol=0", "--atol=0"], 0),
        ([np.inf], [1e300], [], 3),
        ([np.nan, np.inf], ["nan", "inf"], [], 0),
        ([np.nan], [1], [], 3),
        ([1.0, np.inf], [2, "inf"], [], 3),
        ([1.0], [[1]], [], 3),
        ([2**60], [2**60 + 1], [], 3),
    ],
)
def test_expect_applies_its_tolerance(graphrun, got, want, flags, status):
    result = graphrun(
        "run",
        graph(node("y", "Identity", "x"), x=got),
        "--expect",
        {"y": want},
        "--json",
        *flags,
        status=status,
    )
    assert result.json["expect"][0]["passed"] == (status == 0)


def test_a_mismatch_with_no_size_is_not_summed_up_as_no_error(graphrun):
    work = graph(node("y", "Identity", "x"), x=[np.nan])
    assert "0 of 1 passed\n" in graphrun("run", work, "--expect", {"y": [1]}, status=3).stdout


@pytest.mark.parametrize("command", ["run", "bench", "tune", "partition", "explain", "check"])
def test_a_size_that_was_assumed_is_told_before_the_error_that_it_causes(graphrun, command):
    work = graph(node("y", "Reshape", "x", [2, 3]), inputs=[declare("x", ["rows", 3])])
    warning, error = graphrun(command, work, status=2).stderr.splitlines()[:2]
    assert "--dim rows=N" in warning and "Reshape" in error


@pytest.mark.parametrize(
    "command",
    [
        "run --atol=1",
        "run --sim-shuffle=1",
        "run --sim-fail-at=1",
        "run --trace-limit=5",
        "check --costs=measured",
    ],
)
def test_a_flag_that_can_do_nothing_gets_a_warning(graphrun, command):
    result = graphrun(*command.split(), graph(node("y", "Neg", "x"), x=[1.0]), "--json").json
    assert [warning["code"] for warning in result["warnings"]] == ["flag-ignored"]


def test_expect_checks_intermediate_values_and_reports_the_earliest_first(graphrun, refusal):
    work = graph(node("a", "Neg", "x"), node("b", "Abs", "a"), node("c", "Neg", "b"), x=[1.0, 2.0])
    done = graphrun(
        "run", work, "--expect", {"c": [0, 0], "b": tensor([1.0, 2.5]), "a": [-1, -2]}, "--json", status=3
    )
    keys = ("name", "passed", "max_abs_error", "mismatches")
    assert [[entry[key] for key in keys] for entry in done.json["expect"][:2]] == [
        ["a", True, 0, 0],
        ["b", False, 0.5, 1],
    ]
    assert done.stderr.index('"b"') < done.stderr.index('"c"')
    assert '"d"' in refusal(work, "--expect", {"d": [0]})


def test_the_profile_counts_the_timed_calls(graphrun):
    nodes = graphrun(
        "run", TWO_DEVICES, "--sim-gpus=1", "--profile", "--warmup=5", "--steps=3", "--json"
    ).json["nodes"]
    assert {(n["name"], n["op"], n["device"], n["calls"]) for n in nodes} == {
        ("h", "MatMul", "gpu:0", 3),
        ("y", "Sum", "cpu:0", 3),
    }
    assert all(entry["total_us"] > 0 for entry in nodes)


def test_quiet_hides_warnings_and_verbose_adds_phases(graphrun):
    quiet, usual, verbose = (graphrun("run", TWO_DEVICES, *flags).stderr for flags in (["-q"], [], ["-v"]))
    assert quiet == "" and "warning" in usual and len(verbose) > len(usual)


def test_the_trace_has_a_process_for_each_device_and_no_warm_up(trace):
    events = trace(TWO_DEVICES, "--sim-gpus=1", "--warmup=4", "--steps=3")
    processes = {event["pid"]: event["args"]["name"] for event in having(events, name="process_name")}
    threads = {(event["pid"], event["tid"]) for event in having(events, name="thread_name")}
    assert {span["cat"] for span in spans(events)} == {"op", "send", "recv", "copy"} and len(processes) == 2
    for span in spans(events):
        assert processes[span["pid"]].startswith(span["device"]) and (span["pid"], span["tid"]) in threads
        assert span["op"] and span["name"] in span["nodes"] and span["dur"] >= 0
    assert [span["step"] for span in spans(events, op="MatMul")] == [0, 1, 2]
    for step in range(3):
        order = [("x", "copy"), ("h", "op"), ("h", "copy"), ("y", "op")]
        chain = [spans(events, name=name, cat=cat, step=step)[0] for name, cat in order]
        assert all(end(before) <= after["ts"] for before, after in itertools.pairwise(chain))


@pytest.mark.parametrize("name", ["two_devices", "train_host_region"])
def test_an_arrow_joins_each_send_to_its_recv(trace, name):
    events = trace(GRAPHS / f"{name}.json", "--sim-gpus=2", "--steps=2")
    ends = {}
    for phase, cat in (("s", "send"), ("f", "recv")):
        at = {(span["tid"], span["ts"]): span for span in spans(events, cat=cat)}
        ends[cat] = {event["id"]: at[event["tid"], event["ts"]] for event in having(events, ph=phase)}
        assert len(ends[cat]) == len(at) > 0
    for arrow, send in ends["send"].items():
        recv = ends["recv"][arrow]
        assert send["pid"] != recv["pid"] and send["step"] == recv["step"] and send["ts"] <= recv["ts"]


def test_two_results_cannot_go_to_one_file(refusal, tmp_path):
    path = tmp_path / "both.json"
    assert "two flags" in refusal(FUSION, "--trace", path, "--save-outputs", path)
    assert not path.exists()


def test_a_trace_says_how_many_events_it_dropped(graphrun, tmp_path):
    done = graphrun("run", FUSION, "--steps=100", "--trace", tmp_path / "t.json", "--trace-limit=30")
    written = json.loads((tmp_path / "t.json").read_text())
    assert (len(spans(written["traceEvents"])), written["droppedEvents"]) == (30, 70)
    assert "70 events" in done.stderr


def test_ops_lists_the_operators(graphrun):
    names = {entry["name"] for entry in graphrun("ops", "--json").json["ops"]}
    assert {"MatMul", "Delay", "While", "Replicate", "AssignSub"} <= names
    assert names <= set(graphrun("ops").stdout.split())


@pytest.mark.parametrize(("text", "steps"), [("010", 10), ("1e2", 100)])
def test_counts_are_decimal(graphrun, text, steps):
    assert graphrun("run", FUSION, "--steps", text, "--json").json["steps"] == steps


@pytest.mark.parametrize("command", ["run", "check", "explain"])
def test_a_graph_can_come_from_a_pipe(graphrun, command):
    assert graphrun(command, "/dev/stdin", "--json", input=FUSION.read_text()).json["graph"] == "fusion"


def test_an_optional_result_can_be_fetched_and_compared(outputs, write_graph):
    work = graph(node("norm", "LayerNormalization", "x", [1, 1], epsilon=0.0), x=[1.0, 5.0])
    got = outputs(work, "--fetch=norm:1", "--expect", write_graph({"norm:2": [0.5]}))
    assert_close(got, {"norm:1": [3.0]})


def test_a_glob_matches_the_unnamed_results_that_the_graph_uses(outputs):
    work = graph(node("top", "TopK", "x", [1]), outputs=["top:1"], x=[1.0, 5.0])
    assert_close(outputs(work, "--fetch=top*"), {"top": [5.0], "top:1": [1]})


def test_a_result_that_is_skipped_is_not_computed(outputs):
    work = graph(node("pool", "MaxPool", "x", kernel_shape=[2], outputs=["y", None]), x=[[[1.0, 5.0]]])
    assert_close(outputs(work), {"pool": [[[5.0]]]})


def test_bench_sees_that_an_output_from_another_device_is_constant(graphrun):
    nodes = node("fixed", "Add", 1.0, 2.0, device="gpu"), node("live", "Neg", "x", device="gpu")
    flags = "--sim-gpus=1", "-O0", "--steps=1", "--warmup=0"
    said = graphrun("bench", graph(*nodes, outputs=["fixed", "live"], x=1.0), *flags).stderr
    assert '"fixed"' in said and '"live"' not in said
