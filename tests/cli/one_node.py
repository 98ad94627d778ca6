"""ONNX models of one node, at any opset, whether or not the tests' onnx package knows its operator."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper


@dataclass
class OneNode:
    model: onnx.ModelProto
    inputs: dict

    def save(self, path):
        onnx.save(self.model, path)
        return path


def one_node(op, opset, *inputs, results=1, **attributes):
    """The inputs are arrays, or None where omitted. The results are named y0, y1 and so on."""
    given = {f"x{k}": np.asarray(value) for k, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"x{k}" for k, value in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{k}" for k in range(results)])
    for name, value in attributes.items():
        kind = onnx.AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in given.items()
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    return OneNode(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), given
    )
