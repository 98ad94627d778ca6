"""This machine: what it is, and how to run a process on some of its cores."""

import json
import os
import platform
import re
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bench.checkout import ROOT

Document = dict[str, Any]


class EngineError(Exception):
    """An engine's process failed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Finished:
    document: Document
    answered_ms: float
    """From before the process started until it began to print."""


def cpus_by_core() -> list[list[int]]:
    """The logical CPUs that this process may use, grouped by the core that they share."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(cores.values())


def choose_cpus(count: int) -> list[int]:
    """Up to `count` logical CPUs, no two on one core while there are cores left."""
    ranked = sorted((rank, cpu) for core in cpus_by_core() for rank, cpu in enumerate(core))
    return [cpu for _, cpu in ranked[:count]]


def describe() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    features = [name for name in ("avx2", "avx512f", "amx_tile") if re.search(rf"\b{name}\b", info)]
    cores = f"{len(cpus_by_core())} cores, {len(os.sched_getaffinity(0))} logical"
    processor = model[1] if model else platform.machine()
    return f"{processor} ({cores}; {' '.join(features)}), Linux {platform.release()}"


class Process:
    """A command on some of the CPUs. Equal thread counts get the same CPUs. Leaving `with` ends it."""

    def __init__(self, command: list[str], threads: int) -> None:
        self.command = command
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115, as __exit__ closes it
        # The child inherits the mask. Setting it there would need a fork, which copies this process.
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, choose_cpus(threads))
        try:
            self.child = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors
            )
        finally:
            os.sched_setaffinity(0, own)
        assert self.child.stdin and self.child.stdout
        self.input, self.output = self.child.stdin, self.child.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.child, self.errors:
            self.child.kill()

    def failure(self) -> EngineError:
        status = self.child.wait()
        self.errors.seek(0)
        return EngineError(f"{shlex.join(self.command)}\nexited with {status}:\n{self.errors.read()}", status)

    def answer(self) -> Document:
        """The next line that a resident peer prints. It is then stopped, as its idle threads would spin."""
        if not (line := self.output.readline()):
            raise self.failure()
        self.child.send_signal(signal.SIGSTOP)
        return dict(json.loads(line))

    def ask(self) -> Document:
        self.child.send_signal(signal.SIGCONT)
        try:
            os.write(self.input.fileno(), b"\n")
        except BrokenPipeError:
            raise self.failure() from None
        return self.answer()


def run(command: list[str], threads: int) -> Finished:
    """Runs a command that prints one JSON document."""
    start = time.perf_counter()
    with Process(command, threads) as process:
        text = process.output.read(1)
        answered = time.perf_counter()
        text += process.output.read()
        if process.child.wait() != 0:
            raise process.failure()
    return Finished(json.loads(text), (answered - start) * 1000)


def can_hide_avx512() -> bool:
    return "cpuid_fault" in Path("/proc/cpuinfo").read_text()
