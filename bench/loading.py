"""What happens before the steady state: the time to a first result, the time to plan, and peak memory."""

import dataclasses
import functools
import signal
import sys
from pathlib import Path

from bench import machine
from bench.checkout import python_of
from bench.engines import graphrun_command, peer_command, start_peer
from bench.measure import judge_for, load, reference_outputs, run_for_outputs
from bench.outputs import mismatch
from bench.results import Footprint, Planning, Start
from bench.workloads import PLANNED_SIZES, Workload

MEMORY_ALLOWANCE = 100_000_000

PATIENCE = 2
"""ONNX Runtime's load is stopped once it has taken this many times as long as graphrun's."""


@functools.cache
def interpreter_bytes() -> int:
    """What a peer's process holds before it imports the peer."""
    command = [str(python_of("bench")), "-m", "bench.peers.program"]
    return int(machine.run(command, 1).document["peak_rss_bytes"])


def measure_start(workload: Workload, binary: Path, threads: int, rounds: int) -> Start:
    """graphrun is timed from outside. The peer is spared the time of its import, and Python's memory."""
    print(f"{workload.name}: first result and peak memory", file=sys.stderr)
    our_command = graphrun_command(binary, "run", workload, threads)
    their_command = [*peer_command(start_peer(workload), workload), f"--intra-op={threads}"]
    ours, theirs, results = [], [], []
    for _ in range(rounds):
        finished, want = run_for_outputs(their_command, threads)
        theirs.append(finished.document)
        finished, got = run_for_outputs(our_command, threads)
        ours.append(finished)
        results.append(got)
    faults = map(judge_for(workload, threads, want), results)
    return Start(
        workload.name,
        min(run.answered_ms for run in ours),
        min(document["load_ms"] + document["first_step_ms"] for document in theirs),
        max(run.document["peak_rss_bytes"] for run in ours),
        max(document["peak_rss_bytes"] for document in theirs) - interpreter_bytes(),
        next(filter(None, faults), None),
    )


def their_load_ms(workload: Workload, threads: int, patience_ms: float) -> float | None:
    flags = [f"--intra-op={threads}", f"--patience={patience_ms / 1000}"]
    try:
        return float(
            machine.run([*peer_command("onnxruntime", workload), *flags], threads).document["load_ms"]
        )
    except machine.EngineError as error:
        if error.status != -signal.SIGALRM:
            raise
        return None


def measure_planning(shape: Workload, binary: Path, threads: int, rounds: int) -> list[Planning]:
    """One result for each format, with rewriting off and on."""
    print(f"{shape.name}: time to load", file=sys.stderr)
    sizes = list(PLANNED_SIZES[shape.group])
    graphs = [dataclasses.replace(shape, graph=f"{shape.graph}-{size}") for size in sizes]
    for graph in graphs:
        graph.write_files()
    wanted = [reference_outputs(graph, threads) for graph in graphs]
    results = []
    for rewrites in (False, True):
        sized = [dataclasses.replace(graph, rewrites=rewrites) for graph in graphs]
        ours: dict[str, tuple[list[float], str | None, list[int]]] = {}
        for suffix in ("json", "onnx"):
            commands = [graphrun_command(binary, "run", graph, threads, suffix) for graph in sized]
            runs = [[run_for_outputs(command, threads) for command in commands] for _ in range(rounds)]
            times = [min(run[k][0].document["load_ms"] for run in runs) for k in range(len(sized))]
            faults = (mismatch(got, want) for run in runs for (_, got), want in zip(run, wanted, strict=True))
            peaks = [finished.document["peak_rss_bytes"] for finished, _ in runs[0]]
            ours[suffix] = times, next(filter(None, faults), None), peaks
        patience_ms = PATIENCE * max(times[-1] for times, _, _ in ours.values())
        theirs = their_load_ms(sized[-1], threads, patience_ms)
        results += [
            Planning(
                shape.name,
                suffix,
                rewrites,
                sizes,
                times,
                theirs or patience_ms,
                bool(theirs),
                fault,
                peaks,
            )
            for suffix, (times, fault, peaks) in ours.items()
        ]
    return results


def measure_memory(workload: Workload, binary: Path, threads: int) -> Footprint:
    print(f"{workload.name}: peak memory", file=sys.stderr)
    finished, got = run_for_outputs(graphrun_command(binary, "run", workload, threads), threads)
    want = reference_outputs(workload, threads)
    data = sum(array.nbytes for array in [*load(workload.file("in.npz")).values(), *want.values()])
    if workload.file("onnx.data").exists():
        data += workload.file("onnx.data").stat().st_size
    peak = finished.document["peak_rss_bytes"]
    return Footprint(workload.name, data, data + MEMORY_ALLOWANCE, peak, mismatch(got, want))
