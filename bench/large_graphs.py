"""Write a graph of many one-element nodes, as NAME.json, NAME.onnx, NAME.in.npz and NAME.out.npz.

Usage: python -m bench.large_graphs DIR SHAPE-COUNT

The outputs come from numpy, as ONNX Runtime is slow to load such a graph.
"""

import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from bench import synthetic


def wide(g: synthetic.Graph, count: int) -> str:
    """Independent nodes, no two alike, and one that reads them all."""
    side = math.isqrt(count - 1) + 1
    rows, columns = ([g.input(f"{name}{i}", g.normal(1)) for i in range(side)] for name in "xy")
    return g.op("Max", *(g.op("Mul", rows[k // side], columns[k % side]) for k in range(count)))


def grid(g: synthetic.Graph, count: int) -> str:
    side = math.isqrt(count)
    return synthetic.stencil(g, side, count // side)


SHAPES: dict[str, Callable[[synthetic.Graph, int], str]] = {
    "chain": synthetic.chain,
    "wide": wide,
    "grid": grid,
}


FUNCTIONS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
}


def evaluate(graph: synthetic.Graph) -> dict[str, synthetic.Array]:
    values = dict(graph.feeds)
    for node in graph.nodes:
        values[node["name"]] = functools.reduce(
            FUNCTIONS[node["op"]], map(values.__getitem__, node["inputs"])
        )
    return values


def write(folder: Path, name: str) -> None:
    shape, count = name.split("-")
    graph = synthetic.Graph(name)
    output = SHAPES[shape](graph, int(count))
    (folder / f"{name}.json").write_text(graph.to_json(output))
    onnx.save(graph.to_onnx(output), folder / f"{name}.onnx")
    np.savez(folder / f"{name}.out.npz", allow_pickle=False, **{output: evaluate(graph)[output]})
    np.savez(folder / f"{name}.in.npz", allow_pickle=False, **graph.feeds)


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
