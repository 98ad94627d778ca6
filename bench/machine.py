"""This machine: what it is, and how to run a process on some of its cores."""

import json
import os
import platform
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.checkout import ROOT


class EngineError(Exception):
    """An engine's process failed."""


@dataclass(frozen=True)
class Finished:
    document: dict[str, Any]
    peak_rss_bytes: int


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


def run(command: list[str], threads: int) -> Finished:
    """Runs a command that prints one JSON document. Equal thread counts get the same CPUs."""
    cpus = choose_cpus(threads)
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with subprocess.Popen(
            command, cwd=ROOT, stdout=stdout, stderr=stderr, preexec_fn=lambda: os.sched_setaffinity(0, cpus)
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != 0:
            raise EngineError(f"{shlex.join(command)}\nexited with {process.returncode}:\n{stderr.read()}")
        return Finished(json.load(stdout), usage.ru_maxrss * 1024)
