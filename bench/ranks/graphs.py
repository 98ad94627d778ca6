"""The graphs that the ranks run."""

import json
from pathlib import Path

import numpy as np

from bench.control_flow import Floats, last_loss, node, training_graph

WIDTH, HIDDEN = 256, 1024


def cpu_of(rank: int) -> str:
    return f"/task:{rank}/cpu:0"


def write_relay(folder: Path, size: int, hops: int) -> Path:
    """`size` bytes go from rank to rank, and nothing is computed."""
    nodes = [
        node(f"hop{k + 1}", "Identity", f"hop{k}") | {"device": cpu_of((k + 1) % 2)} for k in range(hops)
    ]
    inputs = [{"name": "hop0", "dtype": "uint8", "shape": [size]}]
    path = folder / "relay.json"
    path.write_text(json.dumps({"inputs": inputs, "nodes": nodes, "outputs": [f"hop{hops}"]}))
    return path


def normal(seed: int, rows: int, columns: int, scale: float = 1.0) -> Floats:
    return (np.random.default_rng(seed).standard_normal((rows, columns)) * scale).astype(np.float32)


def first_weights() -> dict[str, Floats]:
    return {"w1": normal(0, WIDTH, HIDDEN, WIDTH**-0.5), "w2": normal(1, HIDDEN, WIDTH, HIDDEN**-0.5)}


def write_training(folder: Path, ranks: int, batch: int) -> Path:
    """Ten trips of Adam on two layers, with a replica on each rank."""
    start = first_weights()
    np.savez(folder / "training.weights.npz", allow_pickle=False, **start)
    graph = training_graph(start)
    graph["inputs"] = [{"name": name, "dtype": "float32", "shape": [batch, WIDTH]} for name in "xy"]
    graph["nodes"][0]["attrs"]["body"]["nodes"][0]["attrs"]["devices"] = [cpu_of(k) for k in range(ranks)]
    path = folder / f"training{ranks}.json"
    path.write_text(json.dumps(graph))
    return path


def write_batch(folder: Path, batch: int) -> list[str]:
    """Returns the flags that train on it, and hold the last loss to numpy's."""
    x, y = normal(2, batch, WIDTH), normal(3, batch, WIDTH)
    np.savez(folder / "batch.npz", x=x, y=y)
    np.savez(folder / "loss.npz", last=last_loss(first_weights(), x, y))
    return [f"--load-inputs={folder / 'batch.npz'}", f"--expect={folder / 'loss.npz'}"]
