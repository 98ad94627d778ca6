"""One row of the sweep: a single node, and how its inputs are made."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bench.peers.program import Arrays

OPSET = 21
IR_VERSION = 10


@dataclass(frozen=True)
class Data:
    """A tensor of seeded numbers. Floats are normal unless they have bounds; integers always have some."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    bounds: tuple[float, float] | None = None
    constant: bool = False
    maker: Callable[[np.random.Generator], NDArray[Any]] | None = None

    def of(self, dtype: str) -> "Data":
        return dataclasses.replace(self, dtype=dtype)

    def within(self, low: float, high: float) -> "Data":
        """The upper bound is left out."""
        return dataclasses.replace(self, bounds=(low, high))

    def made_by(self, maker: Callable[[np.random.Generator], NDArray[Any]]) -> "Data":
        return dataclasses.replace(self, maker=maker)

    def make(self, rng: np.random.Generator) -> NDArray[Any]:
        if self.maker:
            return self.maker(rng).reshape(self.shape).astype(self.dtype)
        if self.dtype == "bool":
            return np.asarray(rng.random(self.shape, np.float32) < 0.5)
        if np.dtype(self.dtype).kind in "iu":
            low, high = self.bounds or (0, 100)
            return rng.integers(int(low), int(high), self.shape).astype(self.dtype)
        if self.bounds:
            return rng.uniform(*self.bounds, self.shape).astype(self.dtype)
        # Weights are small enough to keep a sum of products near 1.
        spread = math.prod(self.shape[1:]) ** -0.5 if self.constant else 1
        return np.asarray(rng.standard_normal(self.shape, np.float32) * spread, self.dtype)

    def __str__(self) -> str:
        return ("" if self.dtype == "float32" else self.dtype) + f"[{','.join(map(str, self.shape))}]"


def x(*shape: int) -> Data:
    """Returns an input of the graph."""
    return Data(shape)


def w(*shape: int) -> Data:
    """Returns a constant of the graph."""
    return Data(shape, constant=True)


def index(bound: int, *shape: int) -> Data:
    return Data(shape, "int64", (0, bound))


def constant_of(given: object) -> NDArray[Any]:
    """Python's numbers become int64 or float32."""
    if isinstance(given, np.generic | np.ndarray):
        return np.asarray(given)
    array = np.array(given)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class Case:
    op: str
    inputs: tuple[object, ...]
    """Each is a Data, None for an omitted input, or the numbers of a small constant."""
    attributes: dict[str, Any]
    results: int = 1
    opset: int = OPSET
    note: str = ""
    slack: float | None = 0
    """Unless it is 0, a result may differ from the peer's by this much. None is for random results."""
    sparse: bool = False
    """Whether it reads only as much of its first input as it writes."""

    def but(self, **changes: Any) -> "Case":
        return dataclasses.replace(self, **changes)

    @property
    def label(self) -> str:
        shown = [str(given) for given in self.inputs if isinstance(given, Data)][:2]
        shown += [f"{name}={value}".replace(" ", "") for name, value in self.attributes.items()][:3]
        return " ".join([*shown, self.note]).strip()

    def build(self) -> tuple[onnx.ModelProto, Arrays]:
        """Returns the model and its inputs."""
        rng = np.random.default_rng(0)
        feeds: Arrays = {}
        constants: Arrays = {}
        for k, given in enumerate(self.inputs):
            if isinstance(given, Data):
                (constants if given.constant else feeds)[f"in{k}"] = given.make(rng)
            elif given is not None:
                constants[f"in{k}"] = constant_of(given)
        domain, _, op = self.op.rpartition(".")
        names = ["" if given is None else f"in{k}" for k, given in enumerate(self.inputs)]
        outputs = [f"out{k}" for k in range(self.results)]
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, "node", domain=domain, **self.attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                for name, value in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def case(op: str, *inputs: object, **attributes: Any) -> Case:
    return Case(op, inputs, attributes)


Cases = Iterator[Case]
"""A family is a function that yields its cases for a factor `n`. Each case's job is proportional to `n`."""
