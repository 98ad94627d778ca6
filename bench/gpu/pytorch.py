"""PyTorch, eager or replayed as a CUDA graph, with TF32 off and cuDNN free to time its engines.

The models take their weights in the order in which the ONNX files use them, batch norms folded in.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from bench.gpu.program import UNAVAILABLE, serve
from bench.gpu.recipes import weights_in_order_of_use
from bench.peers.program import Arrays, Loaded

Tensors = dict[str, torch.Tensor]
Model = Callable[[Tensors, Iterator[torch.Tensor]], Tensors]
functional = torch.nn.functional


def resnet50(inputs: Tensors, weights: Iterator[torch.Tensor]) -> Tensors:
    def conv(x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        kernel = next(weights)
        return functional.conv2d(x, kernel, next(weights), stride, kernel.shape[-1] // 2)

    x = functional.max_pool2d(conv(inputs["image"], 2).relu_(), 3, 2, 1)
    for blocks, first_stride in ((3, 1), (4, 2), (6, 2), (3, 2)):
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            y = conv(conv(conv(x).relu_(), stride).relu_())
            x = y.add_(conv(x, stride) if block == 0 else x).relu_()
    return {"output": functional.linear(x.mean((2, 3)), next(weights), next(weights))}


def minilm(inputs: Tensors, weights: Iterator[torch.Tensor], layers: int = 6, heads: int = 12) -> Tensors:
    def linear(x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, next(weights).T, next(weights))

    def normalize(x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], next(weights), next(weights), 1e-12)

    ids, mask = inputs["input_ids"], inputs["attention_mask"].bool()[:, None, None]
    words, types, positions = next(weights), next(weights), next(weights)
    x = normalize(functional.embedding(ids, words) + types[0] + positions[: ids.shape[1]])
    for _ in range(layers):
        query, key, value = (linear(x).unflatten(2, (heads, -1)).transpose(1, 2) for _ in range(3))
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        x = normalize(linear(attended.transpose(1, 2).flatten(2)) + x)
        x = normalize(linear(functional.gelu(linear(x))) + x)
    return {"output": x}


MODELS: dict[str, Model] = {"resnet50": resnet50, "minilm": minilm}
OPERATORS = {
    "MatMul": torch.matmul,
    "Tanh": torch.tanh,
    "Sum": lambda *terms: functools.reduce(torch.add, terms),
}


def model_of_json(path: Path) -> Model:
    graph = json.loads(path.read_text())
    nodes = [(node["name"], OPERATORS[node["op"]], node["inputs"]) for node in graph["nodes"]]

    def run(inputs: Tensors, _: Iterator[torch.Tensor]) -> Tensors:
        values = dict(inputs)
        for name, operator, arguments in nodes:
            values[name] = operator(*[values[argument] for argument in arguments])
        return {name: values[name] for name in graph["outputs"]}

    return run


def captured(run: Callable[[], None]) -> Callable[[], None]:
    """Libraries set themselves up in a first call, which cannot be captured."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    replay: Callable[[], None] = graph.replay
    return replay


def load(options: argparse.Namespace, inputs: Arrays) -> tuple[Loaded, str]:
    on_gpu = torch.cuda.is_available()
    if options.cuda_graph and not on_gpu:
        print("PyTorch finds no GPU", file=sys.stderr)
        sys.exit(UNAVAILABLE)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cuda" if on_gpu else "cpu"
    feeds = {name: torch.from_numpy(value).to(device) for name, value in inputs.items()}
    weights = [torch.from_numpy(value).to(device) for value in weights_in_order_of_use(options.graph)]
    model = MODELS.get(options.graph.stem) or model_of_json(options.graph)
    results: Tensors = {}

    def run() -> None:
        results.update(model(feeds, iter(weights)))

    queue = captured(run) if options.cuda_graph else run

    def step() -> None:
        queue()
        if on_gpu:
            torch.cuda.synchronize()

    loaded = Loaded(step, lambda: {name: value.cpu().numpy() for name, value in results.items()})
    return loaded, f"{torch.__version__}, {'GPU' if on_gpu else 'CPU'}"


if __name__ == "__main__":
    serve(load)
