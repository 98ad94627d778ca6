"""Time transfers beside bare MPI, and training on two ranks beside one.

The two sides of each ratio take turns, on the same two cores. The exit status is 3 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import figures, machine
from bench.checkout import BINARY, DEPS
from bench.ranks.graphs import write_batch, write_relay, write_training
from bench.ranks.hosts import prediction_table
from bench.tables import table

PING_PONG = BINARY.with_name("ping_pong")
TRANSPORTS = {
    "shared memory": {"UCX_TLS": "self,sm"},
    "TCP on loopback": {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"},
}
SMALL, LARGE = 8, 16 << 20
BATCH = 4096

Timer = Callable[[], list[float]]


@dataclass
class Row:
    what: str
    theirs: str
    ours: str
    ratio: float
    target: str
    met: bool

    def cells(self) -> dict[str, str]:
        return {
            "case": self.what,
            "bare MPI, or one rank": self.theirs,
            "graphrun on two ranks": self.ours,
            "ratio": f"{self.ratio:.2f}",
        }

    def verdict(self) -> dict[str, str]:
        return {"target": self.target if self.met else f"{self.target}, missed"}


def launch(ranks: int, transport: str, *command: object) -> str:
    launcher = [DEPS / "mpi" / "bin" / "mpiexec", "-iface", "lo", "-bind-to", "hwthread", "-n", ranks]
    return subprocess.check_output(
        [str(word) for word in (*launcher, *command)],
        env=os.environ | TRANSPORTS[transport],
        stdin=subprocess.DEVNULL,
        text=True,
        timeout=600,
    )


def graphrun(ranks: int, transport: str, graph: Path, *flags: str) -> list[float]:
    said = launch(
        ranks, transport, BINARY, "run", graph, "--threads=1", "--strict-placement", "--json", *flags
    )
    return [float(time) for time in json.loads(said)["samples_us"]]


def medians(rounds: int, *timers: Timer) -> list[float]:
    """For each timer, the median of its rounds' medians."""
    times = [[statistics.median(timer()) for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def hop_times(folder: Path, rounds: int, transport: str, size: int, hops: int, steps: int) -> list[float]:
    """Microseconds for one hop: bare MPI's at its best, then graphrun's, with a step's own cost in it."""
    relay = write_relay(folder, size, hops)

    def bare(way: str) -> Timer:
        return lambda: [
            float(line) for line in launch(2, transport, PING_PONG, size, hops, steps, way).split()
        ]

    waiting, polling, ours = medians(
        rounds,
        bare("wait"),
        bare("poll"),
        lambda: graphrun(2, transport, relay, "--warmup=3", f"--steps={steps}"),
    )
    return [min(waiting, polling) / hops, ours / hops]


def transfers(folder: Path, rounds: int, transport: str) -> list[Row]:
    bare, ours = hop_times(folder, rounds, transport, SMALL, 100, 200)
    small = Row(
        f"8 B, {transport}", f"{bare:.2f} us", f"{ours:.2f} us", ours / bare, "under 2", ours < 2 * bare
    )
    bare, ours = hop_times(folder, rounds, transport, LARGE, 6, 5)
    rates = [f"{LARGE / time / 1e3:.2f} GB/s" for time in (bare, ours)]
    return [small, Row(f"16 MiB, {transport}", rates[0], rates[1], bare / ours, "0.9", bare >= 0.9 * ours)]


def training(folder: Path, rounds: int) -> Row:
    flags = [*write_batch(folder, BATCH), "--warmup=1", "--steps=1"]
    alone, paired = (write_training(folder, ranks, BATCH) for ranks in (1, 2))
    one, two = medians(
        rounds,
        lambda: graphrun(1, "shared memory", alone, *flags),
        lambda: graphrun(2, "shared memory", paired, *flags),
    )
    return Row("training", f"{one / 1e3:.0f} ms", f"{two / 1e3:.0f} ms", one / two, "1.6", one >= 1.6 * two)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-mpi", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns of each side (default 5)")
    parser.add_argument("--only", choices=["transfers", "training"])
    parser.add_argument("--predict", action="store_true", help="print predictions for 2 to 64 hosts instead")
    parser.add_argument("--publish", action="store_true", help=figures.PUBLISH_HELP)
    arguments = parser.parse_args()
    if arguments.publish:
        return figures.publish_saved(["mpi", "mpi-predicted"])
    if arguments.predict:
        with tempfile.TemporaryDirectory() as name:
            predictions = prediction_table(BINARY, Path(name))
        print(predictions)
        figures.save_section("mpi-predicted", predictions)
        return 0
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as name:
        for transport in TRANSPORTS if arguments.only != "training" else []:
            rows += transfers(Path(name), arguments.rounds, transport)
        if arguments.only != "transfers":
            rows.append(training(Path(name), arguments.rounds))
    print(table([row.cells() | row.verdict() for row in rows]))
    caption = f"Machine: {machine.describe()}. Rounds: {arguments.rounds}."
    figures.save_section("mpi", f"{caption}\n\n{table([row.cells() for row in rows])}")
    return 0 if all(row.met for row in rows) else 3


if __name__ == "__main__":
    sys.exit(main())
