"""One graph on several ranks: the same results as in one process, and a prompt end when something fails."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from bench.published import minilm_inputs
from tests.cli import reference
from tests.cli.launchers import Launcher, Namespaces
from tests.cli.support import (
    GRAPHS,
    SAMPLES,
    adam_on,
    all_reduce,
    assert_close,
    body,
    branch,
    declare,
    end,
    graph,
    having,
    node,
    repeat,
    routes,
    spans,
)

ONE, TWO = "/task:1/cpu:0", "/task:2/cpu:0"
CPUS = ["cpu:0", ONE, TWO]


@pytest.fixture
def mpiexec(command_line):
    return Launcher(command_line)


@pytest.fixture
def namespaces(command_line):
    with contextlib.ExitStack() as stack:
        yield Namespaces(command_line, stack)


@pytest.fixture
def launch(request):
    """The launcher that the test's parameter names."""
    return request.getfixturevalue(request.param)


everywhere = pytest.mark.parametrize(
    ("launch", "ranks"), [("mpiexec", 2), ("mpiexec", 3), ("namespaces", 2)], indirect=["launch"]
)


@pytest.fixture
def results(tmp_path):
    """results(launch, ranks, graph, *flags, **inputs) returns the outputs by name, and the JSON."""

    def run(launch, ranks, work, *flags, **inputs):
        given, saved = tmp_path / "inputs.npz", tmp_path / "results.npz"
        if inputs:
            np.savez(given, **inputs)
            flags = (*flags, "--load-inputs", given)
        said = launch(ranks, "run", work, "--strict-placement", "--save-outputs", saved, "--json", *flags)
        with np.load(saved) as values:
            return dict(values), said.json

    return run


def rank_of(device):
    return int(device[6]) if device.startswith("/") else 0


def spread(name, ranks):
    """The sample, with its GPUs on the last ranks' CPUs, or else its top-level nodes dealt out."""
    text = (GRAPHS / f"{name}.json").read_text()
    work = json.loads(re.sub(r"gpu:(\d)", lambda gpu: CPUS[(ranks - 1 - int(gpu[1])) % ranks], text))
    for k, each in enumerate(work["nodes"] if "gpu:" not in text else []):
        each["device"] = CPUS[(k + 1) % ranks]
    return work


@everywhere
@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gives_its_expected_result(launch, ranks, name):
    expected = GRAPHS / f"{name}.expected.json"
    result = launch(
        ranks, "run", spread(name, ranks), "--strict-placement", "--expect", expected, "--json"
    ).json
    assert {entry["name"] for entry in having(result["expect"], passed=True)} == set(
        json.loads(expected.read_text())
    )
    assert any(rank_of(source) != rank_of(target) for source, target in routes(result))


@everywhere
def test_minilm_cut_in_two_gives_the_result_of_one_process(launch, ranks, results, outputs, minilm):
    inputs = minilm_inputs([17, 5])
    first, second = CPUS[ranks - 2 : ranks]
    pins = [f"*={first}", *(f"*/layer.{layer}/*={second}" for layer in (3, 4, 5))]
    got, result = results(launch, ranks, minilm, *(f"--pin={pin}" for pin in pins), **inputs)
    assert_close(got, outputs(minilm, **inputs), 1e-5)
    assert (first, second) in routes(result)


@everywhere
@pytest.mark.parametrize("sharded", [True, False])
def test_replicas_train_as_numpy_does_through_collectives(launch, ranks, sharded, results, tmp_path):
    rng = np.random.default_rng(ranks)
    x, y = rng.standard_normal((11, 5), np.float32), rng.standard_normal((11, 3), np.float32)
    checkpoint = tmp_path / "state.safetensors"
    flags = ["--save-variables", checkpoint, *([] if sharded else ["--disable-pass=reformat"])]
    got, result = results(launch, ranks, adam_on(CPUS[:ranks][::-1]), *flags, x=x, y=y)
    assert_close(got | load_file(checkpoint), reference.adam(x, y, 10))
    collectives = {each["reason"] for each in result["transfers"] if each["from"] == each["to"]}
    assert collectives >= ({"reduce-scatter", "all-gather"} if sharded else {"all-reduce"})


def test_training_goes_on_from_a_checkpoint_on_other_ranks_and_their_gpus(mpiexec, tmp_path):
    checkpoint = tmp_path / "state.safetensors"
    flags = ["--input", "trips=5", "--strict-placement", "--save-variables", checkpoint]
    mpiexec(3, "run", adam_on(CPUS), *flags, "--warmup=4", "--threads=2")
    gpus = ["gpu:0", "/task:1/gpu:0", "gpu:1", "/task:1/gpu:1"]
    mpiexec(2, "run", adam_on(gpus), *flags, "--sim-gpus=2", "--load-variables", checkpoint)
    saved = load_file(checkpoint)
    assert_close(saved, {name: value for name, value in reference.train_adam(10).items() if name in saved})


def test_all_reduce_combines_every_type_as_one_process_does(mpiexec, results):
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.integers(np.iinfo(name).min, np.iinfo(name).max, (3, 5), name)
        for name in ("int8", "uint16", "int32", "int64", "uint64")
    }
    inputs |= {name: rng.integers(-9, 9, (3, 5)).astype(name) for name in ("float16", "float32", "float64")}
    inputs["float32"][1, 2] = np.nan
    ways = {"sum": lambda x: x.sum(0, x.dtype), "max": lambda x: x.max(0), "min": lambda x: x.min(0)}
    inner = [all_reduce(f"{name}_{op}", f"{name}_part", op) for name in inputs for op in ways]
    names = [each["name"] for each in inner]
    replica = body(" ".join(f"{name}_part" for name in inputs), *inner, outputs=names)
    work = graph(
        node("all", "Replicate", *inputs, devices=CPUS, body=replica, outputs=[f"{n}s" for n in names]),
        inputs=[declare(name, [3, 5], name) for name in inputs],
        outputs=[f"{name}s" for name in names],
    )
    got, _ = results(mpiexec, 3, work, **inputs)
    for name, value in inputs.items():
        for op, combine in ways.items():
            np.testing.assert_array_equal(
                got[f"{name}_{op}s"], np.tile(combine(value), (3, 1)), f"{name} {op}"
            )


def test_a_branch_in_a_loop_follows_a_condition_made_on_another_rank(mpiexec, results):
    trip = [
        node("rest", "Mod", "loop_i", 3, device=TWO),
        node("third", "Equal", "rest", 0, device=TWO),
        branch("either", "third", [node("up", "Add", "v", 7, device=ONE)], [node("twice", "Mul", "v", 2)]),
    ]
    work = graph(repeat("loop", 20, {"v": "x"}, *trip, results=["either"]), outputs=["loop:1"], x=1)
    want = 1
    for i in range(20):
        want = want + 7 if i % 3 == 0 else want * 2
    assert results(mpiexec, 3, work)[0]["loop:1"] == want


def test_a_long_loop_that_only_sends_runs_to_its_end(mpiexec, results):
    count = node("count", "AssignAdd", "total", "loop_i", device=ONE)
    work = graph(repeat("loop", 600, {}, count), variables={"total": 0}, outputs=["total"])
    assert results(mpiexec, 2, work)[0]["total"] == sum(range(600))


@pytest.mark.parametrize("flags", [[], ["--no-data-transfers"]], ids=str)
def test_only_rank_0_needs_the_files_even_when_shapes_depend_on_them(mpiexec, command_line, tmp_path, flags):
    x = np.array([0, 3, 0, -2, 5, 0], np.float32)
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    np.savez(folders[0] / "in.npz", x=x, shape=np.array([2, 3]))
    np.savez(folders[0] / "want.npz", doubled=2 * x.reshape(2, 3))
    nodes = [node("rows", "Reshape", "x", "shape", device=ONE), node("doubled", "Add", "rows", "rows")]
    if not flags:
        nodes += [node("where", "NonZero", "doubled"), node("moved", "Add", "where", 1, device=ONE)]
    work = graph(*nodes, inputs=[declare("x", ["n"]), declare("shape", [2], "int64")])
    files = ["--load-inputs=in.npz", "--expect=want.npz", "--save-outputs=out.npz", "--save-inputs=used.npz"]
    command = command_line("run", work, "--strict-placement", *files, *flags)
    said = mpiexec.each(*(["-wdir", str(folder), *command] for folder in folders))
    want = {"doubled": 2 * x.reshape(2, 3)} if flags else {"moved": np.array(x.reshape(2, 3).nonzero()) + 1}
    assert_close(np.load(folders[0] / "out.npz"), want)
    assert not list(folders[1].iterdir())
    assert said.stdout.count("outputs") == 1


def test_each_rank_holds_only_its_own_weights(mpiexec):
    size = 300 << 20
    work = graph(node("sum", "ReduceSum", "big", device=ONE, keepdims=0))
    work["variables"] = [{"name": "big", "device": ONE, "value": {"shape": [size // 4], "fill": 1}}]
    result = mpiexec(2, "run", work, "--json").json
    assert result["outputs"][0]["data"] == [size // 4]
    first, second = (rank["peak_rss_bytes"] for rank in result["ranks"])
    assert first < size / 2 < size < second


def test_a_tensor_of_over_2_gib_arrives_whole(mpiexec):
    if int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) < 6 << 20:
        pytest.skip("it needs 6 GiB of free memory")
    rows, columns = 2049, 1 << 20
    marks = (np.arange(rows) % 251).astype(np.uint8)[:, None]
    work = graph(
        node("big", "Add", "marks", "ones"),
        node("most", "ReduceMax", "big", [1], device=ONE),
        node("least", "ReduceMin", "big", [1], device=ONE),
        node("misses", "Equal", "most", "least", device=ONE),
        node("wanted", "Add", "marks", 1),
        node("right", "Equal", "most", "wanted"),
        node("both", "And", "misses", "right"),
        node("number", "Cast", "both", to="int64"),
        node("count", "ReduceSum", "number", keepdims=0),
        inputs=[
            declare("ones", [columns], "uint8")
            | {"default": {"dtype": "uint8", "shape": [columns], "fill": 1}}
        ],
        marks=marks,
    )
    result = mpiexec(2, "run", work, "--json").json
    assert having(result["transfers"], tensor="big", bytes=rows * columns)
    assert result["outputs"][0]["data"] == [rows]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_on_one_host_do_not_share_a_core_unless_they_must(mpiexec, ranks):
    mask = sorted(os.sched_getaffinity(0))[:2]
    seats = mpiexec(
        ranks, "run", GRAPHS / "counter.json", "--json", preexec_fn=lambda: os.sched_setaffinity(0, mask)
    ).json
    assert seats["threads"] == 1
    if ranks <= len(mask):
        assert sorted(k for rank in seats["ranks"] for k in rank["processors"]) == mask
    else:
        assert all(rank["crowded"] for rank in seats["ranks"])


def test_bench_runs_as_many_steps_on_every_rank_as_rank_0_chooses(mpiexec):
    work = graph(node("count", "AssignAdd", "total", 1, device=ONE), variables={"total": 0})
    result = mpiexec(2, "bench", work, "--duration=0.1", "--json").json
    assert result["outputs"][0]["data"] == [result["steps"]]


def sleepers():
    """A large value leaves rank 0 just before its one thread sleeps for long."""
    return graph(
        node("big", "Relu", "x"),
        node("long", "Delay", "small", us=1.5e6, after=["big"]),
        node("sum", "ReduceSum", "big", device=ONE),
        inputs=[declare("x", [1 << 21])],
        outputs=["long", "sum"],
        small=1,
    )


@pytest.mark.parametrize("launch", ["mpiexec", "namespaces"], indirect=True)
def test_one_trace_shows_a_transfer_that_ends_while_its_sender_is_busy(launch, tmp_path):
    path, page = tmp_path / "trace.json", tmp_path / "report.html"
    flags = ["--threads=1", "--trace", path, "--report", page, "--profile", "--json"]
    result = launch(2, "run", sleepers(), *flags).json
    events = json.loads(path.read_text())["traceEvents"]
    (send,), (recv,) = (spans(events, cat=side, name="big") for side in ("send", "recv"))
    (busy,), (user,) = (spans(events, cat="op", name=name) for name in ("long", "sum"))
    assert (send["device"], recv["device"], user["device"]) == ("cpu:0", ONE, ONE)
    assert send["ts"] <= busy["ts"] < end(busy)
    assert send["ts"] <= recv["ts"] <= user["ts"] < end(busy)
    assert len(having(events, ph="s", name="big")) == len(having(events, ph="f", name="big")) == 1
    assert having(result["nodes"], name="sum", device=ONE, calls=1)[0]["kernel"]
    assert ONE in page.read_text().replace("\\/", "/")


def test_a_rank_whose_clock_is_an_hour_ahead_is_aligned(mpiexec, command_line, tmp_path):
    ahead = ["unshare", "--time", "--fork", "--kill-child", "--monotonic=3600"]
    if not shutil.which("unshare") or subprocess.run([*ahead, "true"], check=False).returncode != 0:
        pytest.skip("a time namespace cannot be made")
    hops = [node(f"v{k + 1}", "Delay", f"v{k}", us=100e3, device=CPUS[k % 2]) for k in range(3)]
    command = command_line("run", graph(*hops, v0=1), "--trace", tmp_path / "trace.json")
    mpiexec.each(command, [*ahead, *command])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [span["name"] for span in sorted(spans(events, cat="op"), key=end)] == ["v1", "v2", "v3"]


@pytest.mark.parametrize("flags", [[], ["--costs=estimated"]], ids=str)
def test_auto_spreads_independent_work_over_the_ranks(mpiexec, flags):
    delays = [node(f"d{k}", "Delay", "x", us=20e3, busy=True) for k in range(2)]
    work = graph(*delays, node("y", "Add", "d0", "d1"), x=2)
    result = mpiexec(2, "run", work, "--placement=auto", "--threads=1", "--json", *flags).json
    assert result["outputs"][0]["data"] == [4]
    assert ("cpu:0", ONE) in routes(result)


@pytest.mark.parametrize("words", [["tune"], ["run", "--check-numerics"]], ids=str)
def test_what_needs_one_process_is_refused(mpiexec, words):
    said = mpiexec(2, words[0], GRAPHS / "fusion.json", *words[1:], status=2)
    assert f"{words[-1]} works in one process only" in said.stderr


def failing_on(device):
    return graph(
        node("wait", "Delay", "index", us=600e6, device=ONE),
        node("bad", "Gather", [1, 2, 3], "index", device=device),
        outputs=["wait", "bad"],
        index=7,
    )


@pytest.mark.parametrize("rank", [0, 2])
def test_a_failing_node_ends_every_rank_and_is_named_once(mpiexec, rank):
    """Rank 1 is in a kernel that outlasts the test's patience."""
    said = mpiexec(3, "run", failing_on(CPUS[rank]), "--json", status=1)
    assert re.match(rf'rank {rank}: .*node "bad" \(Gather\): .*7', said.json["error"])


def test_a_mistake_that_all_ranks_find_is_told_as_by_one_process(mpiexec, graphrun, write_graph):
    path = write_graph(graph(node("y", "Rellu", 1.0)))
    assert mpiexec(2, "run", path, "--json", status=2).json == graphrun("run", path, "--json", status=2).json


def test_a_failed_check_is_the_status_of_the_job(mpiexec):
    flags = ["--expect", GRAPHS / "counter.expected.json", "--steps=2"]
    assert "is not as in" in mpiexec(2, "run", spread("counter", 2), *flags, status=3).stderr


@pytest.mark.parametrize(
    ("flag", "words"), [("-O0", "differ in the plan (hash"), ("--profile", "differ in the command")]
)
def test_ranks_that_disagree_are_refused(mpiexec, command_line, flag, words):
    command = command_line("run", spread("fusion", 2))
    assert f"ranks 0 and 1 {words}" in mpiexec.each(command, [*command, flag], status=2).stderr


def test_a_time_out_says_what_each_rank_was_doing(mpiexec):
    work = graph(
        node("slow", "Delay", "x", us=60e6, device=ONE), node("y", "Neg", "slow", device="cpu:0"), x=1
    )
    error = mpiexec(2, "run", work, "--timeout=0.3", status=1).stderr
    assert re.search(rf'rank 0: .*timed out.*\n.*the Recv of "slow".*{ONE}', error)
    assert re.search(rf'rank 1: .*timed out.*\n.*running on {ONE}: node "slow"', error)


def processes_of(job, binary):
    """The ranks' process ids, by rank."""
    found = {}
    parents = [job.pid]
    for parent in parents:
        for task in Path(f"/proc/{parent}/task").iterdir():
            parents += map(int, (task / "children").read_text().split())
        if Path(f"/proc/{parent}/exe").resolve() == binary:
            found[int(re.search(rb"PMI_RANK=(\d+)", Path(f"/proc/{parent}/environ").read_bytes())[1])] = (
                parent
            )
    return found


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("rank", "blow"), [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)])
def test_a_killed_rank_ends_the_others_and_leaves_the_checkpoint_whole(
    mpiexec, command_line, graphrun, graphrun_binary, tmp_path, rank, blow
):
    checkpoint = tmp_path / "state" / "last.safetensors"
    checkpoint.parent.mkdir()
    graphrun("run", GRAPHS / "train_adam.json", "--save-variables", checkpoint)
    before = checkpoint.read_bytes()
    flags = ["--load-variables", checkpoint, "--save-variables", checkpoint, "--duration=600", "-v"]
    with mpiexec.started(*[command_line("run", adam_on(CPUS[:2]), *flags)] * 2) as job:
        assert any("planned and loaded" in line for line in job.stderr)
        processes = processes_of(job, graphrun_binary)
        os.kill(processes[rank], blow)
        _, error = job.communicate(timeout=60)
    assert job.returncode != 0
    assert blow == signal.SIGKILL or re.search("rank 1: .*interrupted", error)
    deadline = time.monotonic() + 30
    while any(map(is_running, processes.values())):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert [path.read_bytes() for path in checkpoint.parent.iterdir()] == [before]


def test_a_link_cut_in_mid_step_ends_in_a_time_out_that_names_the_transfer(namespaces, command_line):
    trip = [node("there", "Neg", "v", device=ONE), node("back", "Neg", "there", device="cpu:0")]
    work = graph(
        repeat("loop", 10**12, {"v": "x"}, *trip, results=["back"]),
        inputs=[declare("x", [1 << 16])],
        outputs=["loop:1"],
    )
    with namespaces.started(*[command_line("run", work, "--timeout=4")] * 2) as job:
        while namespaces.bytes_carried() < 1 << 20:
            assert job.poll() is None, job.stderr.read()
        namespaces.cut()
        _, error = job.communicate(timeout=60)
    assert job.returncode == 1
    assert "the step timed out after 4 s" in error
    assert re.search(r'the (Send|Recv) of "[^"]+" \(256 KiB\)', error), error


def test_partition_shows_a_split_among_hosts_without_mpi(graphrun):
    work = graph(
        node("a", "Relu", "x", device="/task:1/gpu:0"), node("b", "Neg", "a", device=TWO), x=[1.0, 2.0]
    )
    result = graphrun("partition", work, "--json", env=os.environ | {"GRAPHRUN_MPI": "/absent"}).json
    gpu = "/task:1/gpu:0"
    assert routes(result) == {("cpu:0", ONE), (ONE, gpu), (gpu, ONE), (ONE, TWO), (TWO, "cpu:0")}
    assert any("mpiexec -n 3" in warning["detail"] for warning in result["warnings"])


def test_a_plain_run_opens_no_mpi(running):
    process = running(GRAPHS / "counter.json", "--duration=600")
    process.wait_until_busy()
    assert not re.search("libmpi|graphrun-mpi", Path(f"/proc/{process.pid}/maps").read_text())
