"""Small ONNX networks with seeded weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights = [], []

    def weight(self, values):
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, scope, op, *inputs, **attrs):
        name = f"{scope}/{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attrs))
        return name

    def integers(self, values):
        self.weights.append(numpy_helper.from_array(np.array(values, np.int64), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def save(self, path):
        output = helper.make_tensor_value_info(self.build(), TensorProto.FLOAT, None)
        inputs = [helper.make_tensor_value_info(*declared) for declared in self.INPUTS]
        graph = helper.make_graph(self.nodes, type(self).__name__, inputs, [output], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)
        return path


class ResNet(Network):
    """Every kind of layer that ResNet-50 has."""

    INPUTS = (("image", TensorProto.FLOAT, ["batch", 3, "height", "width"]),)

    @staticmethod
    def small_inputs():
        return {"image": np.random.default_rng(1).standard_normal((2, 3, 22, 17), np.float32)}

    def conv(self, scope, x, channels_in, channels, size, stride=1):
        """A convolution and its batch normalisation."""
        scale = (2 / (channels_in * size * size)) ** 0.5
        kernel = self.weight(self.rng.normal(0, scale, (channels, channels_in, size, size)))
        x = self.op(scope, "Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        gain, variance = (self.weight(self.rng.uniform(0.5, 1.5, channels)) for _ in range(2))
        bias, mean = (self.weight(self.rng.normal(0, 0.2, channels)) for _ in range(2))
        return self.op(scope, "BatchNormalization", x, gain, bias, mean, variance)

    def bottleneck(self, scope, x, channels_in, channels, stride=1):
        narrow = channels // 4
        y = self.op(scope, "Relu", self.conv(scope, x, channels_in, narrow, 1))
        y = self.op(scope, "Relu", self.conv(scope, y, narrow, narrow, 3, stride))
        y = self.conv(scope, y, narrow, channels, 1)
        shortcut = x if channels_in == channels else self.conv(scope, x, channels_in, channels, 1, stride)
        return self.op(scope, "Relu", self.op(scope, "Add", y, shortcut))

    def build(self):
        x = self.op("stem", "Relu", self.conv("stem", "image", 3, 16, 7, stride=2))
        x = self.op("stem", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = self.bottleneck("block1", x, 16, 48)
        x = self.bottleneck("block2", x, 48, 48)
        x = self.bottleneck("block3", x, 48, 80, stride=2)
        x = self.bottleneck("block4", x, 80, 80)
        x = self.op("head", "Flatten", self.op("head", "GlobalAveragePool", x))
        dense = [self.weight(self.rng.normal(0, 0.1, shape)) for shape in ((10, 80), 10)]
        return self.op("head", "Gemm", x, *dense, transB=1)


class Transformer(Network):
    """An encoder of BERT's kind, with a mask."""

    INPUTS = (
        ("ids", TensorProto.INT64, ["batch", "length"]),
        ("mask", TensorProto.INT64, ["batch", "length"]),
    )
    WORDS, WIDTH, HEADS = 50, 32, 4

    @classmethod
    def small_inputs(cls):
        ids = np.random.default_rng(1).integers(0, cls.WORDS, (2, 9))
        return {"ids": ids, "mask": (np.arange(9) < [[9], [5]]).astype(np.int64)}

    def dense(self, scope, x, width_in, width):
        product = self.op(
            scope, "MatMul", x, self.weight(self.rng.normal(0, width_in**-0.5, (width_in, width)))
        )
        return self.op(scope, "Add", product, self.weight(self.rng.normal(0, 0.1, width)))

    def add_and_normalize(self, scope, x, y):
        gain, bias = (self.weight(self.rng.normal(mean, 0.1, self.WIDTH)) for mean in (1, 0))
        return self.op(scope, "LayerNormalization", self.op(scope, "Add", x, y), gain, bias)

    def block(self, scope, x, penalty):
        def heads(order):
            projected = self.dense(scope, x, self.WIDTH, self.WIDTH)
            split = self.op(scope, "Reshape", projected, self.integers([0, 0, self.HEADS, -1]))
            return self.op(scope, "Transpose", split, perm=order)

        scores = self.op(scope, "MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
        scores = self.op(scope, "Mul", scores, self.weight(np.array((self.WIDTH / self.HEADS) ** -0.5)))
        attention = self.op(scope, "Softmax", self.op(scope, "Add", scores, penalty))
        mixed = self.op(
            scope, "Transpose", self.op(scope, "MatMul", attention, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        mixed = self.op(scope, "Reshape", mixed, self.integers([0, 0, -1]))
        x = self.add_and_normalize(scope, x, self.dense(scope, mixed, self.WIDTH, self.WIDTH))
        hidden = self.op(scope, "Gelu", self.dense(scope, x, self.WIDTH, 2 * self.WIDTH))
        return self.add_and_normalize(scope, x, self.dense(scope, hidden, 2 * self.WIDTH, self.WIDTH))

    def build(self):
        x = self.op("stem", "Gather", self.weight(self.rng.normal(0, 1, (self.WORDS, self.WIDTH))), "ids")
        seen = self.op(
            "stem", "Cast", self.op("stem", "Unsqueeze", "mask", self.integers([1, 2])), to=TensorProto.BOOL
        )
        penalty = self.op("stem", "Where", seen, self.weight(np.array(0)), self.weight(np.array(-1e4)))
        x = self.block("block2", self.block("block1", x, penalty), penalty)
        return self.op("head", "ReduceMean", x, self.integers([1]))
