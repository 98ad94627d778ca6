"""Whether an engine computed the same as the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-4


def relative_error(got: NDArray[Any], want: NDArray[Any]) -> float:
    """The largest difference, over the largest wanted value."""
    error, largest = float(np.abs(got - want).max(initial=0)), float(np.abs(want).max(initial=0))
    return error and (error / largest if largest else np.inf)


def cosine_similarity(got: NDArray[Any], want: NDArray[Any]) -> float:
    a, b = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))


def mismatch(
    got: Mapping[str, NDArray[Any]], want: Mapping[str, NDArray[Any]], tolerance: float = TOLERANCE
) -> str | None:
    """The first difference: of a float by a relative error over `tolerance`, of an integer at all."""
    for name, wanted in want.items():
        if name not in got:
            return f"{name} is missing"
        value = got[name]
        if (value.dtype, value.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {value.dtype}{list(value.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        if wanted.dtype.kind == "f":
            if not (error := relative_error(value, wanted)) <= tolerance:
                return f"{name} is off by {error:.3g} of its largest value"
        elif wrong := np.count_nonzero(value != wanted):
            return f"{wrong} of {name}'s {wanted.size} values differ"
    return None
