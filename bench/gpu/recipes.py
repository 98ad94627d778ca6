"""A workload's numbers travel as a recipe, and are made from a seed where it runs. This needs only numpy.

NAME.recipe.json becomes NAME.in.npz, and NAME.weights, which is the external data of NAME.onnx.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Recipe = dict[str, Any]


def recipe_for(array: Array) -> Recipe:
    """Floats keep only their mean and their spread. Integers, such as token ids, are kept whole."""
    if array.dtype == np.float32:
        return normal(array.shape, float(array.std()), float(array.mean()))
    return {"dtype": array.dtype.name, "data": array.tolist()}


def normal(shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> Recipe:
    return {"shape": list(shape), "mean": mean, "deviation": deviation}


def make(recipe: Recipe, rng: np.random.Generator) -> Array:
    if "data" in recipe:
        return np.array(recipe["data"], recipe["dtype"])
    values: Array = rng.standard_normal(recipe["shape"], np.float32) * recipe["deviation"] + recipe["mean"]
    return values


def read(graph: Path) -> Recipe:
    """`inputs` by name; `weights` as they lie in their file; and `uses`, the weights in the order of use."""
    recipe: Recipe = json.loads(graph.with_suffix(".recipe.json").read_text())
    return recipe


def write_numbers(graph: Path) -> None:
    recipe, rng = read(graph), np.random.default_rng(0)
    inputs = {name: make(entry, rng) for name, entry in recipe["inputs"].items()}
    np.savez(graph.with_suffix(".in.npz"), allow_pickle=False, **inputs)
    with graph.with_suffix(".weights").open("wb") as file:
        for entry in recipe.get("weights", []):
            file.seek(entry["offset"])
            make(entry, rng).tofile(file)


def weights_in_order_of_use(graph: Path) -> list[Array]:
    recipe, file = read(graph), graph.with_suffix(".weights")
    used = (recipe["weights"][index] for index in recipe.get("uses", []))
    return [
        np.fromfile(file, np.float32, math.prod(entry["shape"]), offset=entry["offset"]).reshape(
            entry["shape"]
        )
        for entry in used
    ]
