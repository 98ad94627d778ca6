"""What the peers' programs share: the part of `graphrun bench`'s flags and JSON that the harness uses."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

WARMUP_SECONDS = 0.5
MIN_STEPS = 5


@dataclass(frozen=True)
class Loaded:
    """A graph with its inputs bound, so that a step holds as little Python as the peer allows."""

    step: Callable[[], object]
    outputs: Callable[[], Arrays]
    warmup_steps: int = MIN_STEPS


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("graph", type=Path)
    parser.add_argument("--load-inputs", type=Path, required=True)
    parser.add_argument("--save-outputs", type=Path)
    parser.add_argument("--duration", type=float, help="without it, run one step and time nothing")
    parser.add_argument("--inter-op", type=int, default=1)
    parser.add_argument("--intra-op", type=int, default=1)
    parser.add_argument("-O0", dest="rewrites", action="store_false")
    return parser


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
    loaded = load(options, inputs)
    loaded.step()
    document: dict[str, object] = {"version": version}
    if options.duration is not None:
        time_steps(loaded.step, loaded.warmup_steps, WARMUP_SECONDS)
        samples = time_steps(loaded.step, MIN_STEPS, options.duration)
        document["latency_us"] = {"min": min(samples), "p50": statistics.median(samples)}
    if options.save_outputs:
        np.savez(options.save_outputs, allow_pickle=False, **loaded.outputs())
    print(json.dumps(document))
