"""What is measured: the table of workloads, and the files that they read."""

import hashlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.checkout import ROOT, WORKLOADS, python_of


@dataclass(frozen=True)
class Writer:
    """A module of this package that writes a graph's files, and the environment that it needs."""

    module: str
    environment: str
    writes_json: bool = False
    peers: tuple[str, ...] = ("onnxruntime", "openvino")
    """Those that can run its graphs."""

    def fingerprint(self) -> str:
        """Of the text, as a file's time is new in each clone."""
        return hashlib.sha256((ROOT / "bench" / f"{self.module}.py").read_bytes()).hexdigest()


SYNTHETIC = Writer("synthetic", "bench", True, ("onnxruntime", "openvino", "tensorflow", "tensorflow-xla"))
CONTROL_FLOW = Writer("control_flow", "bench", True, ("onnxruntime",))
EXPORTED = Writer("models", "bench-export")
PUBLISHED = Writer("published", "bench")


@dataclass(frozen=True)
class Workload:
    """One comparison: graphrun with its first setting, against its other settings and the peers."""

    graph: str
    writer: Writer
    variant: str = ""
    """Tells apart the workloads that share a graph."""
    settings: tuple[str, ...] = ("",)
    """graphrun's flags, one row of the results for each entry."""
    peers: bool = True
    rewrites: bool = True
    """False to time the executor alone, with every engine's graph rewriting off."""
    min_threads: int = 1
    default: bool = True
    state: tuple[str, ...] = ()
    """The endings of the names of the variables that are an optimiser's state."""

    @property
    def name(self) -> str:
        return f"{self.graph}/{self.variant}" if self.variant else self.graph

    def file(self, suffix: str) -> Path:
        return WORKLOADS / f"{self.graph}.{suffix}"

    def write_files(self) -> None:
        """Keeps those that are there, unless they are known to come from another text of their writer."""
        stamp, fingerprint = self.file("writer"), self.writer.fingerprint()
        if not self.file("in.npz").exists() or (stamp.exists() and stamp.read_text() != fingerprint):
            self.run_writer()
        elif stamp.exists():
            return
        stamp.write_text(fingerprint)

    def run_writer(self) -> None:
        """The inputs land last, and mark a whole set."""
        python = python_of(self.writer.environment)
        print(f"writing {self.graph}", file=sys.stderr)
        WORKLOADS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=WORKLOADS) as folder:
            module = f"bench.{self.writer.module}"
            subprocess.run(
                [python, "-m", module, folder, self.graph], cwd=ROOT, stdout=sys.stderr, check=True
            )
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name.endswith(".in.npz")):
                file.replace(WORKLOADS / file.name)


TIMED = [
    Workload("chain", SYNTHETIC, rewrites=False),
    Workload("stencil", SYNTHETIC, rewrites=False),
    Workload("towers", SYNTHETIC),
    Workload("towers", SYNTHETIC, "inter-op", ("--inter-op=2", "--inter-op=1"), peers=False, min_threads=2),
    Workload("matmul3", SYNTHETIC),
    Workload("hashing", SYNTHETIC),
    Workload("counting", CONTROL_FLOW),
    Workload(
        "training",
        CONTROL_FLOW,
        settings=("--cpu-devices=2", "--cpu-devices=2 --disable-pass=reformat"),
        peers=False,
        min_threads=2,
        state=(".mean", ".power"),
    ),
    Workload("resnet50", EXPORTED),
    Workload("minilm-published", PUBLISHED),
    Workload("resnet18", EXPORTED, default=False),
    Workload("mobilenetv2", EXPORTED, default=False),
    Workload("googlenet", EXPORTED, default=False),
    Workload("minilm", EXPORTED, default=False),
    Workload("bert", EXPORTED, default=False),
    Workload("vit", EXPORTED, default=False),
]

# Measured for peak memory, not time.
MEMORY = [
    Workload("hashing-large", SYNTHETIC),
    Workload("large-weights", Writer("large_weights", "bench"), default=False),
]
