"""Runs each NAME.onnx of a folder on NAME.npz with ONNX's reference, and writes NAME.wanted.npz.

The tests start it with the Python of the `cases` environment, whose onnx is newer than their own.
"""

import sys
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

if __name__ == "__main__":
    np.seterr(all="ignore")
    for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
        print(path.stem, flush=True)
        model = ReferenceEvaluator(str(path))
        results = model.run(None, dict(np.load(path.with_suffix(".npz"))))
        np.savez(path.with_suffix(".wanted.npz"), **dict(zip(model.output_names, results, strict=True)))
