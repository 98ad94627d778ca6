"""The node cases that the onnx package ships, and the judgement of an engine's results on them."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

FOLDER = Path(os.environ.get("GRAPHRUN_ONNX_CASES") or Path(onnx.__file__).parent / "backend/test/data/node")

# The suite's own, which it applies to every type.
RTOL, ATOL = 1e-3, 1e-7

# Our types, by the names that safetensors gives them.
TYPES = {
    "BOOL": np.bool_,
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
}
PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES.values()}

READERS = {
    "tensor_type": (TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


@dataclass
class Case:
    folder: Path

    @property
    def name(self):
        return self.folder.name.removeprefix("test_")

    @property
    def path(self):
        return self.folder / "model.onnx"

    @cached_property
    def graph(self):
        return onnx.load(self.path).graph

    @cached_property
    def inputs(self):
        return self._read("input", self.graph.input)

    @cached_property
    def wanted(self):
        return self._read("output", self.graph.output)

    @property
    def is_plain(self):
        values = [*self.graph.input, *self.graph.output]
        return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)

    @property
    def is_random(self):
        """Whether its results depend on random numbers, which ONNX leaves to each engine."""
        ops = {node.op_type for node in self.graph.node}
        if ops == {"Dropout"} and len(self.graph.input) == 3:
            _, ratio, training = self.inputs.values()
            return bool(training and ratio)
        return bool(ops & {"Bernoulli", "RandomUniformLike"})

    def _read(self, prefix, declared):
        values = {}
        for k, value in enumerate(declared):
            kind, convert = READERS[value.type.WhichOneof("value")]
            message = (self.folder / "test_data_set_0" / f"{prefix}_{k}.pb").read_bytes()
            values[value.name] = convert(kind.FromString(message))
        return values

    def fault_in(self, results):
        """What is wrong with these results, which are by name; or None."""
        for name, wanted in self.wanted.items():
            if fault := difference(results[name], wanted, values=not self.is_random):
                return f"{name}: {fault}"
        if self.is_random and not self._is_possible_draw(*(results[name] for name in self.wanted)):
            return "no random numbers give these results"
        return None

    def _is_possible_draw(self, result, mask=None):
        if self.graph.node[0].op_type != "Dropout":
            return np.isin(result, (0, 1)).all()
        x, ratio, _ = self.inputs.values()
        kept = result != 0 if mask is None else mask
        # Each case has 60 elements, so a fair draw strays from the ratio by 0.065 or so.
        return np.allclose(result, kept * x / (1 - ratio), RTOL, ATOL) and abs(1 - kept.mean() - ratio) < 0.25


def difference(got, wanted, values=True):
    """Floats may differ by the suite's tolerance; all else, unlike in the suite's runner, by nothing."""
    if not isinstance(wanted, np.ndarray):
        if type(got) is not type(wanted) or len(got or ()) != len(wanted or ()):
            return "it is another kind of container, or of another length"
        return next(filter(None, map(difference, got or (), wanted or ())), None)
    if not isinstance(got, np.ndarray):
        return "it is not a tensor"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"it is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if not values:
        return None
    if "float" in wanted.dtype.name:
        same = np.isclose(got.astype(np.float64), wanted.astype(np.float64), RTOL, ATOL, equal_nan=True)
    else:
        same = got == wanted
    if np.all(same):
        return None
    first = np.argmin(same)
    return f"element {first} is {got.flat[first]}, not {wanted.flat[first]}"


def all_cases():
    return [Case(folder) for folder in sorted(FOLDER.iterdir())]
