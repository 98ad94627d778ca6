"""The node cases that the onnx package makes, and the judgement of an engine's results on them."""

import json
import os
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

# By default, where `./dev environment cases` writes them.
DEPS = Path(os.environ.get("GRAPHRUN_DEPS") or Path(__file__).resolve().parents[3] / ".deps")
FOLDER = Path(os.environ.get("GRAPHRUN_ONNX_CASES") or DEPS / "cases" / "node")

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
    def tolerance(self):
        """The case's own `rtol` and `atol`."""
        return json.loads((self.folder / "data.json").read_text())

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
    def needs_recognizing(self):
        """Whether only the default level, which recognises a spelled-out LogSoftmax, gives the stored answer.

        These cases take the Log of a sum that rounds to 1, but store the operator's own answer.
        """
        spelled_with_log = self.name.endswith(("_expanded", "_expanded_ver18"))
        return self.name.startswith("logsoftmax_small_log_probability") and spelled_with_log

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
            if fault := difference(results[name], wanted, self.tolerance, values=not self.is_random):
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
        return (
            np.allclose(result, kept * x / (1 - ratio), **self.tolerance)
            and abs(1 - kept.mean() - ratio) < 0.25
        )


def difference(got, wanted, tolerance, values=True):
    """Floats may differ by the suite's tolerance; all else, unlike in the suite's runner, by nothing."""
    if not isinstance(wanted, np.ndarray):
        if type(got) is not type(wanted) or len(got or ()) != len(wanted or ()):
            return "it is another kind of container, or of another length"
        return next(
            filter(None, map(partial(difference, tolerance=tolerance), got or (), wanted or ())), None
        )
    if not isinstance(got, np.ndarray):
        return "it is not a tensor"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"it is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if not values:
        return None
    if wanted.dtype == ml_dtypes.bfloat16:
        # The suite's runner allows two steps of this type, whose one step is already beyond the usual rtol.
        tolerance = tolerance | {"rtol": max(tolerance["rtol"], 2**-6)}
    if "float" in wanted.dtype.name:
        same = np.isclose(got.astype(np.float64), wanted.astype(np.float64), **tolerance, equal_nan=True)
    else:
        same = got == wanted
    if np.all(same):
        return None
    first = np.argmin(same)
    return f"element {first} is {got.flat[first]}, not {wanted.flat[first]}"


def all_cases():
    return [Case(folder) for folder in sorted(FOLDER.iterdir())]
