"""What the peers' programs share: the part of `graphrun bench`'s flags and JSON that the harness uses.

Run by itself, it prints the memory that a peer's process needs without the peer.
"""

import argparse
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

WARMUP_SECONDS = 0.3


@dataclass(frozen=True)
class Loaded:
    """A graph with its inputs bound, so that a step holds as little Python as the peer allows."""

    step: Callable[[], object]
    outputs: Callable[[], Arrays]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("graph", type=Path)
    add("--load-inputs", type=Path, required=True)
    add("--save-outputs", type=Path)
    add("--duration", type=float, help="without it, run one step")
    add("--steps", type=int, default=5)
    add("--warmup", type=int, default=1)
    add(
        "--resident", action="store_true", help="answer once loaded, then time a round for each line of stdin"
    )
    add("--patience", type=float, help="die of SIGALRM if loading takes more seconds than this")
    add("--inter-op", type=int, default=1)
    add("--intra-op", type=int, default=1)
    add("-O0", dest="rewrites", action="store_false")
    return parser


def peak_rss_bytes() -> int:
    """Not getrusage(), which starts from the peak of the process that started this one."""
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024


def time_steps(step: Callable[[], object], steps: int, seconds: float) -> list[float]:
    """The microseconds of at least `steps` steps, over at least `seconds`."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < steps or time.perf_counter() < end:
        start = time.perf_counter_ns()
        step()
        samples.append((time.perf_counter_ns() - start) / 1000)
    return samples


def serve(
    options: argparse.Namespace, load: Callable[[argparse.Namespace, Arrays], Loaded], version: str
) -> None:
    inputs = dict(np.load(options.load_inputs))
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, options.patience or 0)
    loaded = load(options, inputs)
    signal.setitimer(signal.ITIMER_REAL, 0)
    document: dict[str, object] = {"version": version, "load_ms": (time.perf_counter() - start) * 1000}
    if options.resident:
        print(json.dumps(document), flush=True)
    for turn, _ in enumerate(sys.stdin if options.resident else [""]):
        if options.duration is None:
            document["first_step_ms"] = time_steps(loaded.step, 1, 0)[0] / 1000
        else:
            if turn == 0:
                time_steps(loaded.step, options.warmup, WARMUP_SECONDS)
            samples = time_steps(loaded.step, options.steps, options.duration)
            document["latency_us"] = {"min": min(samples), "p50": statistics.median(samples)}
        document["peak_rss_bytes"] = peak_rss_bytes()
        if options.save_outputs:
            np.savez(options.save_outputs, allow_pickle=False, **loaded.outputs())
        print(json.dumps(document), flush=True)


if __name__ == "__main__":
    print(json.dumps({"peak_rss_bytes": peak_rss_bytes()}))
