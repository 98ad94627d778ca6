"""What the GPU's peers share: the part of `graphrun run`'s flags and JSON that the benchmark uses."""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.peers.program import Arrays, Loaded, time_steps


def serve(load: Callable[[argparse.Namespace, Arrays], tuple[Loaded, str]]) -> None:
    """`load` also names the engine's version and its device. A step ends when the device has finished."""
    parser = argparse.ArgumentParser()
    parser.add_argument("graph", type=Path)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--save-outputs", type=Path, required=True)
    parser.add_argument("--cuda-graph", action="store_true", help="capture a step, and replay it")
    options = parser.parse_args()
    loaded, device = load(options, dict(np.load(options.graph.with_suffix(".in.npz"))))
    time_steps(loaded.step, options.warmup, 0)
    samples = time_steps(loaded.step, options.steps, 0)
    np.savez(options.save_outputs, allow_pickle=False, **loaded.outputs())
    print(
        json.dumps({"ran_on": device, "latency_us": {"min": min(samples), "p50": statistics.median(samples)}})
    )


UNAVAILABLE = 77
"""The exit status of a peer that cannot run on this machine, which is no failure."""
