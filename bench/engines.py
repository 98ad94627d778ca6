"""Who is measured: the command lines of graphrun and of each peer."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from bench.checkout import python_of
from bench.workloads import Workload

Command = list[str]


@dataclass(frozen=True)
class Contender:
    """A row of the results. The fastest of its settings is the one that counts."""

    name: str
    command: Command
    """Takes --duration and --save-outputs, and prints what `graphrun bench --json` calls latency_us."""
    settings: list[str]

    def command_with(self, setting: str) -> Command:
        return [*self.command, *shlex.split(setting)]


@dataclass(frozen=True)
class Peer:
    module: str
    environment: str
    suffix: str = "onnx"
    flags: tuple[str, ...] = ()
    inter_op: bool = True
    """Whether the number of nodes that run at once is a setting of its own."""
    always_rewrites: bool = False


PEERS = {
    "onnxruntime": Peer("onnx_runtime", "bench"),
    "openvino": Peer("open_vino", "bench-openvino", inter_op=False, always_rewrites=True),
    "tensorflow": Peer("tensor_flow", "bench-tensorflow", "json"),
    "tensorflow-xla": Peer("tensor_flow", "bench-tensorflow", "json", ("--xla",), always_rewrites=True),
}
ENGINES = ["graphrun", *PEERS]


def graph_arguments(workload: Workload, suffix: str) -> Command:
    rewrites = [] if workload.rewrites else ["-O0"]
    return [str(workload.file(suffix)), "--load-inputs", str(workload.file("in.npz")), *rewrites]


def graphrun_command(binary: Path, subcommand: str, workload: Workload, threads: int) -> Command:
    graph = graph_arguments(workload, "json" if workload.writer.writes_json else "onnx")
    return [str(binary), subcommand, *graph, "--json", f"--threads={threads}"]


def peer_contender(name: str, workload: Workload, threads: int) -> Contender:
    peer = PEERS[name]
    program = [str(python_of(peer.environment)), "-m", f"bench.peers.{peer.module}", *peer.flags]
    counts = dict.fromkeys([threads, 1])
    settings = [f"--intra-op={intra}" for intra in counts]
    if peer.inter_op:
        settings = [f"--inter-op={inter} {setting}" for inter in reversed(counts) for setting in settings]
    return Contender(name, [*program, *graph_arguments(workload, peer.suffix)], settings)


def contenders(workload: Workload, engines: list[str], binary: Path, threads: int) -> list[Contender]:
    """Those of `engines` that can run the workload, graphrun first."""
    command = graphrun_command(binary, "bench", workload, threads)
    ours = [
        Contender("graphrun", command, [setting]) for setting in workload.settings if "graphrun" in engines
    ]
    able = [name for name in workload.writer.peers if workload.rewrites or not PEERS[name].always_rewrites]
    peers = [name for name in able if workload.peers and name in engines]
    return ours + [peer_contender(name, workload, threads) for name in peers]
