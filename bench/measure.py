"""The method: a process for each run, the same CPUs for all, alternating rounds, and checked outputs."""

import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import machine
from bench.engines import Command, Contender, graphrun_command, peer_contender
from bench.outputs import mismatch
from bench.workloads import Workload

Arrays = dict[str, NDArray[Any]]

TRIAL_SECONDS = 0.5
MEMORY_ALLOWANCE = 100_000_000


@dataclass
class Timing:
    """One contender's rounds on one workload."""

    workload: str
    threads: int
    engine: str
    setting: str
    version: str | None = None
    minima_us: list[float] = field(default_factory=list)
    medians_us: list[float] = field(default_factory=list)
    mismatch: str | None = None
    state_bytes: int | None = None
    """The optimiser's state on the last replica."""

    @property
    def min_us(self) -> float:
        return min(self.minima_us)

    @property
    def median_us(self) -> float:
        return statistics.median(self.medians_us)


@dataclass(frozen=True)
class Footprint:
    """graphrun's peak memory on one workload."""

    workload: str
    data_bytes: int
    """The inputs, outputs and external weights, which any engine must hold."""
    limit_bytes: int
    peak_rss_bytes: int
    mismatch: str | None


def load(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def run_for_outputs(command: Command, threads: int) -> tuple[machine.Finished, Arrays]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs.npz")
        return machine.run([*command, "--save-outputs", str(path)], threads), load(path)


def reference_outputs(workload: Workload, threads: int) -> Arrays:
    if workload.file("out.npz").exists():
        return load(workload.file("out.npz"))
    reference = peer_contender("onnxruntime", workload, threads)
    return run_for_outputs(reference.command_with(reference.settings[0]), threads)[1]


def state_bytes(workload: Workload, document: dict[str, Any]) -> int:
    """The last replica's, since the first shares its device with the host's whole copy."""
    state = [entry for entry in document["variables"] if entry["name"].endswith(workload.state)]
    last = max(entry["replica"] for entry in state)
    return sum(entry["bytes"] for entry in state if entry["replica"] == last)


def best_setting(contender: Contender, threads: int) -> str:
    """Chosen by the minimum, which noise moves least."""

    def trial(setting: str) -> float:
        command = [*contender.command_with(setting), f"--duration={TRIAL_SECONDS}"]
        return float(machine.run(command, threads).document["latency_us"]["min"])

    return contender.settings[0] if len(contender.settings) == 1 else min(contender.settings, key=trial)


def time_workload(
    workload: Workload, contenders: list[Contender], threads: int, rounds: int, seconds: float
) -> list[Timing]:
    print(f"{workload.name}, {threads} threads: choosing the peers' settings", file=sys.stderr)
    want = reference_outputs(workload, threads)
    timings = [Timing(workload.name, threads, c.name, best_setting(c, threads)) for c in contenders]
    order = list(zip(contenders, timings, strict=True))
    for index in range(rounds):
        print(f"{workload.name}, {threads} threads: round {index + 1} of {rounds}", file=sys.stderr)
        for contender, timing in order:
            command = [*contender.command_with(timing.setting), f"--duration={seconds}"]
            finished, got = run_for_outputs(command, threads)
            timing.version = finished.document.get("version")
            timing.minima_us.append(finished.document["latency_us"]["min"])
            timing.medians_us.append(finished.document["latency_us"]["p50"])
            if workload.state:
                timing.state_bytes = state_bytes(workload, finished.document)
                # Training goes on from step to step, and the reference is for the first.
                one_step = [*contender.command_with(timing.setting), "--warmup=0", "--steps=1"]
                got = run_for_outputs(one_step, threads)[1]
            timing.mismatch = timing.mismatch or mismatch(got, want)
        order.reverse()
    return timings


def measure_memory(workload: Workload, binary: Path, threads: int) -> Footprint:
    print(f"{workload.name}: peak memory", file=sys.stderr)
    # graphrun goes first: a child's peak starts from the size of its parent, which the arrays will swell.
    finished, got = run_for_outputs(graphrun_command(binary, "run", workload, threads), threads)
    want = reference_outputs(workload, threads)
    data = sum(array.nbytes for array in [*load(workload.file("in.npz")).values(), *want.values()])
    if workload.file("onnx.data").exists():
        data += workload.file("onnx.data").stat().st_size
    return Footprint(
        workload.name, data, data + MEMORY_ALLOWANCE, finished.peak_rss_bytes, mismatch(got, want)
    )
