"""Write a model with over 2 GiB of external data, as NAME.onnx, NAME.onnx.data, NAME.in.npz and NAME.out.npz.

Usage: python -m bench.large_weights DIR NAME

Its layers take their weights in turn as MatMul and as Gemm, which has them transposed.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

LAYERS = 64
WIDTH = 3072


def write(stem: Path) -> None:
    rng = np.random.default_rng(0)
    given = value = rng.standard_normal((8, WIDTH), np.float32)
    nodes, weights = [], []
    with stem.with_suffix(".onnx.data").open("wb") as data:
        for layer in range(LAYERS):
            matrix = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5
            weight = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": Path(data.name).name, "offset": data.tell(), "length": matrix.nbytes}
            for key, text in place.items():
                weight.external_data.add(key=key, value=str(text))
            weights.append(weight)
            matrix.tofile(data)
            op, attributes = ("Gemm", {"transB": 1}) if layer % 2 else ("MatMul", {})
            nodes.append(
                onnx.helper.make_node(op, [f"x{layer}", weight.name], [f"x{layer + 1}"], **attributes)
            )
            value = value @ (matrix.T if layer % 2 else matrix)
    ends = [
        [onnx.helper.make_tensor_value_info(f"x{k}", onnx.TensorProto.FLOAT, given.shape)]
        for k in (0, LAYERS)
    ]
    graph = onnx.helper.make_graph(nodes, stem.name, *ends, weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=10)
    stem.with_suffix(".onnx").write_bytes(model.SerializeToString())
    np.savez(stem.with_suffix(".out.npz"), allow_pickle=False, **{f"x{LAYERS}": value})
    np.savez(stem.with_suffix(".in.npz"), x0=given)


if __name__ == "__main__":
    write(Path(sys.argv[1], sys.argv[2]))
