"""Whether an engine computed the same as the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-4


def mismatch(got: Mapping[str, NDArray[Any]], want: Mapping[str, NDArray[Any]]) -> str | None:
    """The first difference: of a float by more than TOLERANCE of the largest wanted, of an integer at all."""
    for name, wanted in want.items():
        if name not in got:
            return f"{name} is missing"
        value = got[name]
        if (value.dtype, value.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {value.dtype}{list(value.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        if wanted.dtype.kind == "f":
            error, largest = np.abs(value - wanted).max(), np.abs(wanted).max()
            if not error <= TOLERANCE * largest:
                return f"{name} is off by {error:.3g}, and its largest value is {largest:.3g}"
        elif wrong := np.count_nonzero(value != wanted):
            return f"{wrong} of {name}'s {wanted.size} values differ"
    return None
