"""Times one case in graphrun and in ONNX Runtime, and works out the machine's limit for it."""

import argparse
import contextlib
import functools
import json
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from bench import machine
from bench.measure import load, peak_gflops_per_s
from bench.operators.case import Case, Data, case, x
from bench.peers import onnx_runtime
from bench.peers.program import Arrays, time_steps

EXPECT_FAILED = 3
STREAMED_ELEMENTS = [1 << power for power in range(14, 25, 2)]
UNSUPPORTED = (ort_errors.NotImplemented, ort_errors.Fail, ort_errors.InvalidGraph)


@dataclass(frozen=True)
class Times:
    """The fastest step of each engine, and the limit, in microseconds."""

    ours: float
    theirs: float | None
    """None if ONNX Runtime lacks the operator, or lacks it for this type."""
    limit: float
    wrong: bool

    def best_with(self, other: "Times") -> "Times":
        theirs = min(filter(None, [self.theirs, other.theirs]), default=None)
        return Times(min(self.ours, other.ours), theirs, self.limit, self.wrong or other.wrong)


def their_turn(model: Path, feeds: Arrays, threads: int, seconds: float) -> tuple[float, Arrays]:
    """The session ends with the turn, since its idle threads would spin."""
    options = argparse.Namespace(
        graph=model, intra_op=threads, inter_op=1, rewrites=True, exact_int8=False, dim=[]
    )
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, machine.choose_cpus(threads))
    try:
        loaded = onnx_runtime.load(options, feeds)
        return min(time_steps(loaded.step, 3, seconds)), loaded.outputs()
    finally:
        os.sched_setaffinity(0, own)


class Rig:
    """Holds what all the cases share: the settings, the peaks, and the cost of a call from Python."""

    def __init__(self, binary: Path, threads: int, rounds: int, seconds: float) -> None:
        self.binary, self.threads, self.rounds, self.seconds = binary, threads, rounds, seconds
        self.peer_version = ort.__version__
        ort.set_default_logger_severity(4)
        self.gflops_per_s = peak_gflops_per_s(binary, threads, False)
        self.call_us = 0.0
        self.streams = {1: 0.0}
        self.call_us = self.negation(1).theirs or 0
        # The rate at which memory streams depends on which cache holds the data.
        self.streams = {8 * count: self.negation(count).ours for count in STREAMED_ELEMENTS}

    def negation(self, count: int) -> Times:
        turns = (self.time(case("Neg", x(count)), False) for _ in range(self.rounds))
        return functools.reduce(Times.best_with, turns)

    def streaming_us(self, size: int) -> float:
        """Returns the time that the simplest loop takes to read and write so many bytes in all."""
        per_byte = [time / count for count, time in self.streams.items()]
        return size * float(np.interp(math.log(size), np.log(list(self.streams)), per_byte))

    def our_turn(self, folder: Path, *flags: str) -> tuple[machine.Document, bool]:
        """Returns graphrun's report, and whether it found its outputs wrong."""
        command = [str(self.binary), "bench", str(folder / "model.onnx"), "--json", "--warmup=1", "--steps=2"]
        command += [f"--duration={self.seconds}", "--load-inputs", str(folder / "in.npz"), *flags]
        with machine.Process(command, self.threads) as process:
            text = process.output.read()
            if (status := process.child.wait()) not in (0, EXPECT_FAILED):
                raise process.failure()
        return json.loads(text), status == EXPECT_FAILED

    def checked_turn(self, folder: Path, want: Arrays, slack: float) -> tuple[machine.Document, bool]:
        file = folder / "out.npz"
        if not slack:
            np.savez(file, allow_pickle=False, **want)
            return self.our_turn(folder, "--expect", str(file))
        document, got = self.our_turn(folder, "--save-outputs", str(file))[0], load(file)
        return document, not all(np.allclose(got[name], want[name].astype(float), 0, slack) for name in want)

    def time(self, timed: Case, checks: bool, keep: Path | None = None) -> Times:
        """Gives each engine one turn. The files are written into the folder `keep`, if it is given."""
        model, feeds = timed.build()
        with tempfile.TemporaryDirectory() as temporary:
            folder = keep or Path(temporary)
            onnx.save(model, folder / "model.onnx")
            np.savez(folder / "in.npz", allow_pickle=False, **feeds)
            want: Arrays = {}
            theirs, wrong = None, False
            with contextlib.suppress(*UNSUPPORTED):
                time, want = their_turn(folder / "model.onnx", feeds, self.threads, self.seconds)
                theirs = max(time - self.call_us, 0.1)
            if checks and want and timed.slack is not None:
                document, wrong = self.checked_turn(folder, want, timed.slack)
            else:
                document = self.our_turn(folder)[0]
        return Times(document["latency_us"]["min"], theirs, self.limit_us(timed, document), wrong)

    def limit_us(self, timed: Case, document: machine.Document) -> float:
        def size(shape: list[int] | tuple[int, ...], dtype: str) -> int:
            return math.prod(shape) * np.dtype(dtype).itemsize

        written = sum(size(output["shape"], output["dtype"]) for output in document["outputs"])
        read = [size(given.shape, given.dtype) for given in timed.inputs if isinstance(given, Data)]
        if timed.sparse:
            read[0] = min(read[0], written)
        arithmetic_us = float(document["flops_per_step"]) / self.gflops_per_s / 1000
        return max(self.streaming_us(sum(read) + written), arithmetic_us)
