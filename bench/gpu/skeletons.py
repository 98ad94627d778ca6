"""Write the GPU benchmark's graphs without their numbers, each beside its recipe."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import synthetic
from bench.gpu.recipes import Recipe, normal, recipe_for
from bench.workloads import EXPORTED, Workload

WEIGHT_ALIGNMENT = 256


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(json.dumps(document))


def product(folder: Path, size: int) -> None:
    """Variables, so that nothing is folded or copied in."""
    variables = [
        {"name": name, "device": "gpu:0", "value": {"file": "product.in.npz", "key": name}} for name in "ab"
    ]
    nodes = [{"name": "product", "op": "MatMul", "inputs": ["a", "b"], "device": "gpu:0"}]
    write_json(folder / "product.json", {"variables": variables, "nodes": nodes, "outputs": ["product"]})
    write_json(folder / "product.recipe.json", {"inputs": {name: normal((size, size), 1) for name in "ab"}})


def synthetic_graph(folder: Path, name: str, **sizes: int) -> None:
    graph = synthetic.Graph(name)
    output = synthetic.GRAPHS[name](graph, **sizes)
    (folder / f"{name}.json").write_text(graph.to_json(output))
    onnx.save(graph.to_onnx(output), folder / f"{name}.onnx")
    inputs = {key: recipe_for(value) for key, value in graph.feeds.items()}
    write_json(folder / f"{name}.recipe.json", {"inputs": inputs})


def strip_weights(graph: onnx.GraphProto, location: str) -> Recipe:
    """Points the float initializers at a file that is yet to be written."""
    weights: list[Recipe] = []
    positions: dict[str, int] = {}
    offset = 0
    for tensor in graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        array = onnx.numpy_helper.to_array(tensor)
        positions[tensor.name] = len(weights)
        weights.append(recipe_for(array) | {"offset": offset})
        onnx.external_data_helper.set_external_data(tensor, location, offset, array.nbytes)
        tensor.ClearField("raw_data")
        offset += array.nbytes + -array.nbytes % WEIGHT_ALIGNMENT
    uses = []
    for node in graph.node:
        # The exporter keeps one of several equal weights, and gives it the others' names by Identity.
        if node.op_type == "Identity" and node.input[0] in positions:
            positions[node.output[0]] = positions[node.input[0]]
        else:
            uses += [positions[name] for name in node.input if name in positions]
    return {"weights": weights, "uses": uses}


def model(folder: Path, name: str, **shapes: tuple[int, ...]) -> None:
    """One of the CPU benchmark's models, with its inputs' shapes fixed: as exported, or as given."""
    workload = Workload(name, EXPORTED, "models")
    workload.write_files()
    proto = onnx.load(workload.file("onnx"))
    with np.load(workload.file("in.npz")) as exported:
        feeds = {key: np.resize(value, shapes.get(key, value.shape)) for key, value in exported.items()}
    for declared in proto.graph.input:
        for dim, size in zip(declared.type.tensor_type.shape.dim, feeds[declared.name].shape, strict=True):
            dim.dim_value = size
    recipe = strip_weights(proto.graph, f"{name}.weights")
    inputs = {key: recipe_for(value) for key, value in feeds.items()}
    (folder / f"{name}.onnx").write_bytes(proto.SerializeToString())
    write_json(folder / f"{name}.recipe.json", recipe | {"inputs": inputs})


def write(folder: Path) -> None:
    """The small ones are for a fake driver, which computes on the CPU."""
    full, small = folder / "full", folder / "small"
    for each in (full, small):
        each.mkdir(parents=True)
        model(each, "minilm")
    product(full, 8192)
    synthetic_graph(full, "matmul3")
    synthetic_graph(full, "towers")
    model(full, "resnet50")
    product(small, 128)
    synthetic_graph(small, "matmul3", size=64)
    synthetic_graph(small, "towers", count=4, depth=3)
    model(small, "resnet50", image=(1, 3, 32, 32))
