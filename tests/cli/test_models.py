"""Whole networks give ONNX Runtime's results, on the CPU and split with a simulated GPU."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from bench.outputs import mismatch
from bench.published import download_minilm, minilm_inputs


class ResNet:
    """A small residual network with seeded weights, and every kind of layer that ResNet-50 has."""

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

    def model(self):
        x = self.op("stem", "Relu", self.conv("stem", "image", 3, 16, 7, stride=2))
        x = self.op("stem", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = self.bottleneck("block1", x, 16, 48)
        x = self.bottleneck("block2", x, 48, 48)
        x = self.bottleneck("block3", x, 48, 80, stride=2)
        x = self.bottleneck("block4", x, 80, 80)
        x = self.op("head", "Flatten", self.op("head", "GlobalAveragePool", x))
        dense = [self.weight(self.rng.normal(0, 0.1, shape)) for shape in ((10, 80), 10)]
        logits = self.op("head", "Gemm", x, *dense, transB=1)
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])],
            [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["batch", 10])],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    path = tmp_path_factory.mktemp("resnet") / "resnet.onnx"
    onnx.save(ResNet().model(), path)
    return path


@pytest.fixture(scope="module")
def minilm():
    try:
        return download_minilm()
    except OSError as error:
        pytest.skip(f"the published MiniLM cannot be downloaded: {error}")


@pytest.fixture
def run_and_compare(graphrun, tmp_path):
    """Asserts that graphrun's outputs are ONNX Runtime's, and returns the ways that values travelled."""

    def run(model, inputs, *flags):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        want = dict(
            zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True)
        )
        given, saved = tmp_path / "inputs.npz", tmp_path / "outputs.npz"
        np.savez(given, **inputs)
        result = graphrun("run", model, "--load-inputs", given, "--save-outputs", saved, "--json", *flags)
        assert mismatch(np.load(saved), want) is None
        return {(transfer["from"], transfer["to"]) for transfer in result.json["transfers"]}

    return run


def on_gpu(*globs):
    """Pins these nodes to a simulated GPU, and the others to the CPU."""
    pins = [flag for glob in globs for flag in ("--pin", f"{glob}=gpu:0")]
    return ["--sim-gpus=1", "--strict-placement", "--pin", "*=cpu:0", *pins]


def images(shape):
    return {"image": np.random.default_rng(1).standard_normal(shape, np.float32)}


BOTH_WAYS = {("cpu:0", "gpu:0"), ("gpu:0", "cpu:0")}
sentence_lengths = pytest.mark.parametrize("lengths", [[128], [17, 5, 11]], ids=str)
image_shapes = pytest.mark.parametrize("shape", [(1, 3, 64, 64), (3, 3, 45, 38)], ids=str)


@sentence_lengths
def test_minilm_matches_onnx_runtime_on_the_cpu(run_and_compare, minilm, lengths):
    assert run_and_compare(minilm, minilm_inputs(lengths)) == set()


@sentence_lengths
@pytest.mark.parametrize("globs", [["*/layer.1/*", "*/layer.4/*"], ["*/attention/self/*"]], ids=" ".join)
def test_minilm_matches_onnx_runtime_when_split(run_and_compare, minilm, lengths, globs):
    assert run_and_compare(minilm, minilm_inputs(lengths), *on_gpu(*globs)) == BOTH_WAYS


@image_shapes
@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
def test_a_residual_network_matches_onnx_runtime_on_the_cpu(run_and_compare, resnet, shape, level):
    assert run_and_compare(resnet, images(shape), level) == set()


@image_shapes
@pytest.mark.parametrize("globs", [["block2/*", "block3/*"], ["*/Conv*"]], ids=" ".join)
def test_a_residual_network_matches_onnx_runtime_when_split(run_and_compare, resnet, shape, globs):
    assert run_and_compare(resnet, images(shape), *on_gpu(*globs)) == BOTH_WAYS
