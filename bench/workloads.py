"""What is measured: the table of workloads, and the files that they read."""

import dataclasses
import functools
import hashlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bench.checkout import ROOT, WORKLOADS, python_of


@dataclass(frozen=True)
class Writer:
    """A module of this package that writes a graph's files, and the environment that it needs."""

    module: str
    environment: str
    writes_json: bool = False
    peers: tuple[str, ...] = ("onnxruntime", "openvino")
    """Those that can run its graphs."""
    suffix: str | None = None
    """If it is given, every engine reads the file that has this suffix."""

    def fingerprint(self) -> str:
        """Of the text, as a file's time is new in each clone."""
        return hashlib.sha256((ROOT / "bench" / f"{self.module}.py").read_bytes()).hexdigest()


SYNTHETIC = Writer("synthetic", "bench", True, ("onnxruntime", "openvino", "tensorflow", "tensorflow-xla"))
CONTROL_FLOW = Writer("control_flow", "bench", True, ("onnxruntime",))
LARGE_GRAPHS = Writer("large_graphs", "bench", True, ("onnxruntime",))
EXPORTED = Writer("models", "bench-export")
ARCHITECTURES = Writer("architectures", "bench-export")
DETECTORS = Writer("detectors", "bench-export")
TENSORFLOW = Writer(
    "tensorflow_models", "bench-tensorflow", False, ("openvino", "tensorflow", "tensorflow-xla"), "saved"
)
PUBLISHED = Writer("published", "bench")
QUANTISED = Writer(
    "quantised_models", "bench-quantize", peers=("onnxruntime", "onnxruntime-exact", "openvino")
)


@dataclass(frozen=True)
class Workload:
    """A graph with its inputs, and how it is to be run."""

    graph: str
    writer: Writer
    group: str
    variant: str = ""
    """Tells apart the workloads that share a graph."""
    target: float | None = None
    """The speed that is wanted against the best peer's, on more than one thread."""
    nodes: Literal["tiny", "small", "large"] = "large"
    """Whether threads inside a node cannot pay, may pay, or must pay."""
    branches: bool = False
    """Whether running nodes side by side may pay."""
    settings: tuple[str, ...] = ()
    """If given, graphrun is compared with itself under these flags, and with no peer."""
    rewrites: bool = True
    """False to time the executor alone, with every engine's graph rewriting off."""
    batch: int = 1
    avx2: bool = False
    """Whether the engines are kept from using wider instructions."""
    min_threads: int = 1
    state: tuple[str, ...] = ()
    """The endings of the names of the variables that are an optimiser's state."""
    voice: bool = False
    """Whether its output is a waveform, whose length the model computes."""

    @property
    def name(self) -> str:
        return f"{self.graph}/{self.variant}" if self.variant else self.graph

    def file(self, suffix: str) -> Path:
        return WORKLOADS / f"{self.graph}.{suffix}"

    def values(self, suffix: str) -> Path:
        """A file whose contents depend on the batch."""
        return self.file(suffix if self.batch == 1 else f"batch{self.batch}.{suffix}")

    def is_current(self, file: Path) -> bool:
        """Whether a file that is derived from the writer's was made after them."""
        return file.exists() and file.stat().st_mtime >= self.file("in.npz").stat().st_mtime

    def write_files(self) -> None:
        """Keeps those that are there, unless they are known to come from another text of their writer."""
        stamp, fingerprint = self.file("writer"), self.writer.fingerprint()
        if not self.file("in.npz").exists() or (stamp.exists() and stamp.read_text() != fingerprint):
            self.run_writer()
        stamp.write_text(fingerprint)
        if not self.is_current(self.values("in.npz")):
            self.write_batch()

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
                if file.is_dir():
                    shutil.rmtree(WORKLOADS / file.name, ignore_errors=True)
                file.replace(WORKLOADS / file.name)

    def write_batch(self) -> None:
        """Each row is the one sample with its elements rotated: valid, and unlike the others."""
        with np.load(self.file("in.npz")) as sample:
            rows = {
                name: np.concatenate([np.roll(value, shift) for shift in range(self.batch)])
                for name, value in sample.items()
            }
        partial = self.values("partial.npz")
        np.savez(partial, allow_pickle=False, **rows)
        partial.replace(self.values("in.npz"))


@dataclass(frozen=True)
class LanguageModel(Workload):
    """A decoder that generates text. Its `target` is for the tokens after the first."""

    prompt: int = 128
    prompt_target: float | None = None
    peers: tuple[str, ...] = ("genai", "llama.cpp")
    original: str = ""
    """If the model is quantised, this is the graph in float32."""


@functools.cache
def declared_dims(model: Path) -> dict[str, list[str]]:
    import onnx  # The GPU benchmark imports this module on machines that lack it.

    inputs = onnx.load(model, load_external_data=False).graph.input
    return {value.name: [dim.dim_param for dim in value.type.tensor_type.shape.dim] for value in inputs}


def dim_flags(model: Path, inputs: Path) -> list[str]:
    """The sizes that the inputs give to the model's symbols. A peer that read them would hold it twice."""
    with np.load(inputs) as values:
        sizes = {
            symbol: size
            for name, symbols in declared_dims(model).items()
            for symbol, size in zip(symbols, values[name].shape, strict=True)
        }
    # A fixed 0 fails shape inference in a branch that is not taken.
    return [f"--dim={symbol}={size}" for symbol, size in sizes.items() if symbol and size]


def variants(workloads: list[Workload], variant: str, batch: int = 1, avx2: bool = False) -> list[Workload]:
    return [
        dataclasses.replace(workload, group=variant, variant=variant, target=1, batch=batch, avx2=avx2)
        for workload in workloads
    ]


MODELS = [
    Workload("resnet18", EXPORTED, "models", target=1.3),
    Workload("resnet50", EXPORTED, "models", target=1.15),
    Workload("googlenet", EXPORTED, "models", target=1.15, branches=True),
    Workload("mobilenetv2", EXPORTED, "models", target=1.1),
    Workload("minilm", EXPORTED, "models", target=1.3),
    Workload("bert", EXPORTED, "models", target=1.3),
    Workload("vit", EXPORTED, "models", target=1.3),
]
MEAN_TARGET = 1.4
"""For the geometric mean over MODELS."""

QUANTISED_MODELS = [
    Workload("resnet50-int8", QUANTISED, "quantised", target=1.15),
    Workload("mobilenetv2-int8", QUANTISED, "quantised", target=1.1),
    Workload("bert-int8", QUANTISED, "quantised", target=1.4),
    Workload("minilm-int8", QUANTISED, "quantised", target=1.4),
    Workload("whisper-int8", QUANTISED, "quantised", target=1.5),
    Workload("kokoro-int8", QUANTISED, "quantised", target=1.5, voice=True),
    Workload("bert-int4", QUANTISED, "quantised", target=1.2),
    Workload("minilm-float16", QUANTISED, "quantised", target=1.15),
]

SAVED_MODELS = [
    Workload("tf-resnet50", TENSORFLOW, "tensorflow", target=1.2),
    Workload("tf-mobilenetv2", TENSORFLOW, "tensorflow", target=1.2),
    Workload("tf-lstm", TENSORFLOW, "tensorflow", target=1.2, nodes="small"),
]

OTHER_MODELS = (
    *("vgg11", "squeezenet", "densenet121", "efficientnet-b0", "convnext-tiny", "resnext50"),
    *("shufflenet-v2", "mobilenet-v3", "regnet-y", "inception-v3", "swin-tiny", "lraspp", "unet"),
    *("style-transfer", "diffusion-blocks", "lstm", "gru", "recommender"),
    *("wav2vec2-blocks", "llama-blocks", "gpt2-blocks"),
    *("resnet18-96", "resnet18-400", "minilm-24", "minilm-384"),
)

TIMED = [
    Workload("chain", SYNTHETIC, "synthetic", target=20, nodes="tiny", rewrites=False),
    Workload("stencil", SYNTHETIC, "synthetic", target=20, nodes="tiny", branches=True, rewrites=False),
    Workload("towers", SYNTHETIC, "synthetic", target=2, nodes="small", branches=True),
    Workload("matmul3", SYNTHETIC, "synthetic", target=1.1, branches=True),
    Workload("hashing", SYNTHETIC, "synthetic", target=1.2),
    *MODELS,
    *variants(MODELS, "batch8", batch=8),
    *variants(MODELS, "avx2", avx2=True),
    *QUANTISED_MODELS,
    # Kokoro's file takes one sentence.
    *variants([model for model in QUANTISED_MODELS if not model.voice], "quantised-batch8", batch=8),
    *variants(QUANTISED_MODELS, "quantised-avx2", avx2=True),
    *SAVED_MODELS,
    Workload("counting", CONTROL_FLOW, "loops", nodes="tiny"),
    Workload(
        "training",
        CONTROL_FLOW,
        "loops",
        settings=("--cpu-devices=2", "--cpu-devices=2 --disable-pass=reformat"),
        min_threads=2,
        state=(".mean", ".power"),
    ),
    *(Workload(name, DETECTORS, "detectors", target=1.2) for name in ("faster-rcnn", "yolo")),
    *(Workload(name, ARCHITECTURES, "others", target=1.1) for name in OTHER_MODELS),
    Workload("minilm-published", PUBLISHED, "others", target=1.1),
]

# Measured from the start of the process to the first result.
STARTED = [
    Workload(model.graph, EXPORTED, "startup", "startup", 2 if model.graph in ("resnet50", "bert") else None)
    for model in MODELS
]
STARTED += [
    dataclasses.replace(model, group="quantised-start", variant="startup", target=1)
    for model in QUANTISED_MODELS
]
STARTED += [Workload(model.graph, TENSORFLOW, "tf-start", "startup", 5) for model in SAVED_MODELS]

# Measured for the time to load, at each of a group's counts of nodes. The graphs are named SHAPE-COUNT.
PLANNED_SIZES = {"planning": (10_000, 100_000), "million": (100_000, 1_000_000)}
PLANNED = [Workload(shape, LARGE_GRAPHS, "planning", "planning") for shape in ("chain", "wide", "grid")]
PLANNED += [Workload("chain", LARGE_GRAPHS, "million", "million")]

# Measured for peak memory, not time.
MEMORY = [
    Workload("hashing-large", SYNTHETIC, "memory"),
    Workload("large-weights", Writer("large_weights", "bench"), "others"),
]

DECODERS = Writer("language_models", "bench-language", peers=())
SMOL_INT4 = LanguageModel(
    "smol-int4", DECODERS, "language", target=1.5, prompt_target=2, original="smol-float32"
)
SMOL_FLOAT32 = LanguageModel("smol-float32", DECODERS, "language", target=1.05, prompt_target=1.3)
LANGUAGE = [
    SMOL_INT4,
    dataclasses.replace(SMOL_INT4, graph="smol-int4-zeros", peers=("genai",)),
    SMOL_FLOAT32,
    *(
        dataclasses.replace(model, variant="long", prompt=2048, target=1.2, prompt_target=None)
        for model in (SMOL_INT4, SMOL_FLOAT32)
    ),
    LanguageModel("distilgpt2", DECODERS, "language", peers=()),
]

ALL = [*TIMED, *STARTED, *PLANNED, *MEMORY, *LANGUAGE]
