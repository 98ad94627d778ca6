"""Write one of the graphs that have loops, as NAME.json, NAME.in.npz and what checks its outputs.

Usage: python -m bench.control_flow DIR NAME

`counting` also gets NAME.onnx, in which the loop is a Loop. ONNX has no replicas, so `training` gets
NAME.out.npz, from numpy.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Node = dict[str, Any]
Floats = NDArray[np.float32]

COUNTING_TRIPS = 10_000

TRAINING_TRIPS = 10
WIDTH, HIDDEN, BATCH, REPLICAS = 1000, 2000, 4, 2
RATE, DECAY, SQUARE_DECAY, EPSILON = 1e-3, 0.9, 0.999, 1e-3


def node(name: str, op: str, *inputs: object, **attrs: object) -> Node:
    return {"name": name, "op": op, "inputs": list(inputs), "attrs": attrs}


def subgraph(inputs: list[str], nodes: list[Node], outputs: list[str]) -> Node:
    return {"inputs": inputs, "nodes": nodes, "outputs": outputs}


def counted_while(trips: object, first: object, body: list[Node], result: str) -> Node:
    """Its second result is `first`, and after each trip `result`, which `body` makes from `value`."""
    values = ["trip", "value"]
    return node(
        "loop",
        "While",
        0,
        first,
        cond=subgraph(values, [node("more", "Less", "trip", trips)], ["more"]),
        body=subgraph(values, [*body, node("next", "Add", "trip", 1)], ["next", result]),
    ) | {"outputs": ["trips", "last"]}


def write_counting(stem: Path) -> None:
    """A scalar that grows by an input on each trip: the cost of a trip and nothing else."""
    feeds = {
        "count": np.array(COUNTING_TRIPS),
        "x": np.array(0, np.float32),
        "step": np.array(0.5, np.float32),
    }
    loop = counted_while("count", "x", [node("grown", "Add", "value", "step")], "grown")
    inputs = [{"name": name, "dtype": value.dtype.name, "shape": []} for name, value in feeds.items()]
    stem.with_suffix(".json").write_text(json.dumps({"inputs": inputs, "nodes": [loop], "outputs": ["last"]}))
    # Loop counts its own trips and is handed its condition back, so the peer has one node to run on each.
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        counting (int64 count, float x, float step) => (float last) {
            last = Loop (count, "", x)
                <body = trip (int64 i, bool go, float value) => (bool go, float grown) {
                grown = Add (value, step)
            }>
        }""")
    onnx.save(model, stem.with_suffix(".onnx"))
    np.savez(stem.with_suffix(".in.npz"), allow_pickle=False, **feeds)


def adam_nodes(weights: str) -> list[Node]:
    def named(name: str, op: str, *inputs: object, **attrs: object) -> Node:
        own = [f"{weights}{value}" if isinstance(value, str) else value for value in inputs]
        return node(f"{weights}{name}", op, *own, **attrs)

    return [
        named(".sum", "AllReduce", ".gradient"),
        named(".kept", "Mul", ".mean", DECAY),
        named(".part", "Mul", ".sum", 1 - DECAY),
        named(".new_mean", "Add", ".kept", ".part"),
        named(".set_mean", "Assign", ".mean", ".new_mean"),
        named(".square", "Mul", ".sum", ".sum"),
        named(".square_kept", "Mul", ".power", SQUARE_DECAY),
        named(".square_part", "Mul", ".square", 1 - SQUARE_DECAY),
        named(".new_power", "Add", ".square_kept", ".square_part"),
        named(".set_power", "Assign", ".power", ".new_power"),
        named(".root", "Sqrt", ".new_power"),
        named(".scale", "Add", ".root", EPSILON),
        named(".direction", "Div", ".new_mean", ".scale"),
        named(".change", "Mul", ".direction", RATE),
        named(".learn", "AssignSub", "", ".change"),
    ]


def training_graph(start: dict[str, Floats]) -> Node:
    step = [
        node("before", "MatMul", "xs", "w1"),
        node("hidden", "Tanh", "before"),
        node("guess", "MatMul", "hidden", "w2"),
        node("error", "Sub", "guess", "ys"),
        node("squares", "ReduceSumSquare", "error", keepdims=0),
        node("w2.gradient", "Gemm", "hidden", "error", transA=1),
        node("back", "Gemm", "error", "w2", transB=1),
        node("hidden_squared", "Mul", "hidden", "hidden"),
        node("slope", "Sub", 1, "hidden_squared"),
        node("blame", "Mul", "back", "slope"),
        node("w1.gradient", "Gemm", "xs", "blame", transA=1),
        *adam_nodes("w1"),
        *adam_nodes("w2"),
    ]
    replica = subgraph(
        ["xs", "ys"], [node("step", "Execute", body=subgraph([], step, ["squares"]))], ["step"]
    )
    trip = [
        node("losses", "Replicate", "x", "y", devices=[f"cpu:{k}" for k in range(REPLICAS)], body=replica),
        node("loss", "ReduceSum", "losses", keepdims=0),
    ]
    variables: list[Node] = []
    for name, value in start.items():
        zeros = {"dtype": "float32", "shape": list(value.shape), "fill": 0}
        variables.append({"name": name, "value": {"file": "training.weights.npz", "key": name}})
        variables += [{"name": f"{name}.{moment}", "value": zeros} for moment in ("mean", "power")]
    inputs = [{"name": name, "dtype": "float32", "shape": [BATCH, WIDTH]} for name in "xy"]
    loop = counted_while(TRAINING_TRIPS, 0.0, trip, "loss")
    return {"inputs": inputs, "variables": variables, "nodes": [loop], "outputs": ["last"]}


def last_loss(start: dict[str, Floats], x: Floats, y: Floats) -> Floats:
    weights = [value.astype(np.float64) for value in start.values()]
    means, powers = ([np.zeros_like(value) for value in weights] for _ in range(2))
    for _ in range(TRAINING_TRIPS):
        hidden = np.tanh(x @ weights[0])
        error = hidden @ weights[1] - y
        for k, gradient in enumerate([x.T @ (error @ weights[1].T * (1 - hidden**2)), hidden.T @ error]):
            means[k] = DECAY * means[k] + (1 - DECAY) * gradient
            powers[k] = SQUARE_DECAY * powers[k] + (1 - SQUARE_DECAY) * gradient**2
            weights[k] -= RATE * means[k] / (np.sqrt(powers[k]) + EPSILON)
    return np.array((error**2).sum(), np.float32)


def write_training(stem: Path) -> None:
    """Two layers of 2 million weights each, trained with Adam on a small batch: mostly the update."""
    rng = np.random.default_rng(0)

    def normal(rows: int, columns: int, scale: float = 1.0) -> Floats:
        return (rng.standard_normal((rows, columns)) * scale).astype(np.float32)

    start = {"w1": normal(WIDTH, HIDDEN, WIDTH**-0.5), "w2": normal(HIDDEN, WIDTH, HIDDEN**-0.5)}
    x, y = normal(BATCH, WIDTH), normal(BATCH, WIDTH)
    stem.with_suffix(".json").write_text(json.dumps(training_graph(start)))
    np.savez(stem.with_suffix(".weights.npz"), allow_pickle=False, **start)
    np.savez(stem.with_suffix(".out.npz"), last=last_loss(start, x, y))
    np.savez(stem.with_suffix(".in.npz"), x=x, y=y)


if __name__ == "__main__":
    {"counting": write_counting, "training": write_training}[sys.argv[2]](Path(sys.argv[1], sys.argv[2]))
