"""Writes the node cases of the onnx package into a new folder. Usage: write_onnx_cases.py FOLDER

Each case is a folder in ONNX's own layout, with its tolerances in data.json. The onnx package seeds numpy
before it makes each case, so every run writes the same files.
"""

import json
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

WRITERS = {
    "tensor_type": numpy_helper.from_array,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
}


def write_values(folder: Path, prefix: str, values: Any, declared: Any) -> None:
    for k, (value, entry) in enumerate(zip(values, declared, strict=True)):
        write = WRITERS[entry.type.WhichOneof("value")]
        message = value if isinstance(value, onnx.TensorProto) else write(value, entry.name)
        (folder / f"{prefix}_{k}.pb").write_bytes(message.SerializeToString())


def write_case(folder: Path, case: Any) -> None:
    ((inputs, outputs),) = case.data_sets
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    write_values(data, "input", inputs, case.model.graph.input)
    write_values(data, "output", outputs, case.model.graph.output)


def main() -> None:
    folder = Path(sys.argv[1])
    # The folder gets its name last, so an interrupted run leaves no part of a suite under that name.
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    # Many cases overflow or divide by zero on purpose.
    warnings.simplefilter("ignore", RuntimeWarning)
    # Some take an input from np.empty, which would differ from run to run.
    with mock.patch("numpy.empty", np.zeros):
        cases = collect_testcases()
    for case in cases:
        write_case(partial / case.name, case)
    partial.rename(folder)


if __name__ == "__main__":
    main()
