"""Fixtures for the tests that use graphrun as its users do, through the command line."""

import itertools
import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str

    @property
    def json(self):
        """stdout, which must be exactly one JSON document."""
        return json.loads(self.stdout)


@pytest.fixture(scope="session")
def graphrun_binary():
    return Path(os.environ.get("GRAPHRUN", ROOT / "build" / "graphrun")).resolve()


@pytest.fixture(scope="session")
def graphrun(graphrun_binary):
    """graphrun(*args, status=0) runs the binary and asserts its status; subprocess gets other keywords."""

    def run(*args, status=0, timeout=120, **options):
        command = [str(part) for part in (graphrun_binary, *args)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=timeout, check=False, **options
        )
        assert done.returncode == status, f"{shlex.join(command)}\n{done.stdout}\n{done.stderr}"
        return Output(done.stdout, done.stderr)

    return run


@pytest.fixture
def write_graph(tmp_path):
    """write_graph(dict) saves the graph as a new JSON file in the test's folder, and returns its path."""
    numbers = itertools.count()

    def write(graph):
        path = tmp_path / f"graph{next(numbers)}.json"
        path.write_text(json.dumps(graph))
        return path

    return write
