"""Which processes join a launcher's job, and what they must have in common."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.cli.launchers import Launcher
from tests.cli.support import GRAPHS, graph, node

ONE = "/task:1/cpu:0"
COUNTER = GRAPHS / "counter.json"
NO_MODULE = os.environ | {"GRAPHRUN_MPI": "/absent"}
IN_A_JOB = NO_MODULE | {"PMI_SIZE": "4", "PMI_RANK": "2"}


@pytest.fixture
def mpiexec(command_line):
    return Launcher(command_line)


def variables(text):
    return dict(word.split("=") for word in text.split())


def test_a_launched_run_without_the_module_says_how_to_get_it(graphrun):
    launched = os.environ | {"PMI_RANK": "0", "PMI_SIZE": "2"}
    path = GRAPHS / "counter.json"
    assert (
        "./dev build-mpi"
        in graphrun("run", path, status=2, env=launched | {"GRAPHRUN_MPI": "/absent"}).stderr
    )
    graphrun("run", path, env=launched | {"GRAPHRUN_MPI": "off"})


@pytest.mark.usefixtures("mpiexec")
def test_the_launcher_of_another_mpi_is_refused(refusal):
    open_mpi = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "UCX_TLS": "self"}
    assert "another MPI than the launcher's" in refusal(GRAPHS / "counter.json", env=os.environ | open_mpi)


@pytest.mark.parametrize(
    "words",
    [["--version"], ["--help"], ["run", "--help"], ["manual"], ["schema"], ["ops"], ["explain", COUNTER]],
    ids=lambda words: words[0],
)
def test_what_runs_no_graph_starts_no_mpi(graphrun, words):
    assert graphrun(*words, env=IN_A_JOB).stdout


def test_a_bad_command_line_is_reported_though_mpi_cannot_start(refusal, command_line):
    assert "unknown flag" in refusal(COUNTER, "--bogus", env=IN_A_JOB)
    command, environment = command_line("run", "--bogus", COUNTER), os.environ | {"PMIX_RANK": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "unknown flag" in done.stderr


def test_a_bad_command_line_on_every_rank_is_told_once(mpiexec):
    said = mpiexec(2, "run", COUNTER, "--bogus", "--json", status=2)
    assert said.stderr.count("unknown flag") == 1
    assert said.json["status"] == 2


def test_a_bad_command_line_on_one_rank_ends_the_job(mpiexec, command_line):
    command = command_line("run", COUNTER)
    assert "rank 1: unknown flag" in mpiexec.each(command, [*command, "--bogus"], status=2).stderr


def test_each_process_checks_and_converts_its_own_graph(mpiexec, command_line, tmp_path):
    said = mpiexec.each(
        command_line("check", COUNTER), command_line("check", graph(node("y", "Rellu", 1.0))), status=2
    )
    assert "no problems" in said.stdout
    assert "Rellu" in said.stderr
    copies = [tmp_path / f"copy{rank}.json" for rank in range(2)]
    mpiexec.each(*(command_line("convert", COUNTER, copy) for copy in copies))
    assert all(copy.exists() for copy in copies)


SEVERAL = [
    "PMI_SIZE=1 PMI_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=0",
    "PMI_SIZE=4 PMI_RANK=0 OMPI_COMM_WORLD_SIZE=1",
    "PMI_SIZE=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4",
    "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0 SLURM_STEP_NUM_TASKS=4",
    "PMIX_RANK=3",
    "PMIX_RANK=3 SLURM_STEP_NUM_TASKS=1",
    "PMI_RANK=1",
    "PMI_RANK=0 SLURM_STEP_NUM_TASKS=4",
]


@pytest.mark.parametrize(
    "launched", [*SEVERAL, "PMI_SIZE=1 PMIX_RANK=0", "PMIX_RANK=0 PMIX_NAMESPACE=prte SLURM_STEP_NUM_TASKS=1"]
)
def test_variables_left_from_another_job_do_not_hide_a_launcher(refusal, launched):
    assert "module cannot be loaded" in refusal(COUNTER, env=NO_MODULE | variables(launched))


@pytest.mark.usefixtures("mpiexec")
@pytest.mark.parametrize("launched", SEVERAL)
def test_an_mpi_that_sees_one_of_several_processes_is_refused(command_line, tmp_path, launched):
    command = command_line("run", COUNTER, "--save-outputs", tmp_path / "y.npz")
    environment = os.environ | variables(launched) | {"UCX_TLS": "self"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if "PMIX" in launched:  # An MPICH without PMIx refuses such a launcher itself.
        assert done.returncode != 0
    else:
        assert done.returncode == 2
        assert "MPI sees only this one" in done.stderr
    assert not (tmp_path / "y.npz").exists()


@pytest.mark.parametrize(
    "launched",
    [
        "PMI_SIZE=1 PMI_RANK=0",
        "PMI_SIZE=1 PMI_RANK=0 SLURM_STEP_NUM_TASKS=4",
        "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
        "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1",
    ],
)
def test_a_job_of_one_process_needs_no_mpi(graphrun, launched):
    graphrun("run", COUNTER, env=NO_MODULE | variables(launched))


def test_rank_0_speaks_whatever_rank_the_shell_once_had(mpiexec):
    assert (
        len(
            mpiexec(2, "run", COUNTER, "--json", env=os.environ | {"OMPI_COMM_WORLD_RANK": "3"}).json["ranks"]
        )
        == 2
    )


@pytest.mark.parametrize("count", [100, 1 << 18], ids=["small", "mapped"])
@pytest.mark.parametrize("file", ["w.npy", "v.npy", "graph.json"])
def test_ranks_must_read_the_same_graph_weights_and_checkpoint(mpiexec, command_line, tmp_path, count, file):
    folders = [tmp_path / "first", tmp_path / "second"]
    folders[0].mkdir()
    work = graph(
        node("w", "Constant", value={"file": "w.npy"}),
        node("sum", "Sum", "w", "v", "x", device=ONE),
        node("y", "ReduceMax", "sum", keepdims=0),
        x=[1.0],
    )
    work["variables"] = [{"name": "v", "value": {"shape": [count], "fill": 0}}]
    (folders[0] / "graph.json").write_text(json.dumps(work))
    values = np.ones(count, np.float32)
    for name in ("w.npy", "v.npy"):
        np.save(folders[0] / name, values)
    shutil.copytree(*folders)
    commands = [
        command_line("run", folder / "graph.json", "--load-variables", folder / "v.npy", "--json")
        for folder in folders
    ]
    assert mpiexec.each(*commands).json["outputs"][0]["data"] == [3]

    values[count // 3] = 2
    if file == "graph.json":
        (folders[1] / file).write_text(json.dumps(work).replace("1.0", "2.0"))
    else:
        np.save(folders[1] / file, values)
    assert "ranks 0 and 1 differ in the graph" in mpiexec.each(*commands, status=2).stderr


@pytest.mark.parametrize("flag", ["--load-inputs", "--expect", "--save-outputs", "--save-inputs"])
def test_a_rank_that_names_a_file_of_its_own_is_refused(mpiexec, command_line, write_graph, flag):
    command = command_line("run", graph(node("y", "Neg", "x"), x=[1.0]))
    values = {"y": [-1.0]} if flag == "--expect" else {"x": [1.0]}
    first, second = ([*command, flag, str(write_graph(values))] for _ in range(2))
    assert f"ranks 0 and 1 differ in {flag}" in mpiexec.each(first, second, status=2).stderr
    mpiexec.each(first, command)


def test_weights_that_change_under_another_rank_end_the_job(mpiexec, command_line, tmp_path):
    work = graph(
        node("w", "Constant", value={"file": "w.npy"}), node("y", "Add", "w", "x", device=ONE), x=[1.0]
    )
    commands = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "graph.json").write_text(json.dumps(work))
        np.save(tmp_path / name / "w.npy", np.ones(1 << 18, np.float32))
        commands.append(command_line("run", tmp_path / name / "graph.json", "--duration=600", "-v"))
    with mpiexec.started(*commands) as job:
        assert any("planned and loaded" in line for line in job.stderr)
        os.truncate(tmp_path / "second" / "w.npy", 0)
        _, error = job.communicate(timeout=60)
    assert job.returncode == 1
    assert "second/w.npy: it was rewritten or truncated" in error
