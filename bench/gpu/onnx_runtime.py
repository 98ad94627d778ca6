"""ONNX Runtime, with its CUDA provider if it has one, and its inputs and outputs on the device."""

import argparse

import onnxruntime as ort

from bench.gpu.program import serve
from bench.peers.program import Arrays, Loaded

CUDA = "CUDAExecutionProvider"


def load(options: argparse.Namespace, inputs: Arrays) -> tuple[Loaded, str]:
    providers = [(CUDA, {"use_tf32": "0"})] if CUDA in ort.get_available_providers() else []
    session = ort.InferenceSession(options.graph, providers=[*providers, "CPUExecutionProvider"])
    # A provider that is listed may still fail to load, which is only a warning.
    device = "cuda" if CUDA in session.get_providers() else "cpu"
    names = [output.name for output in session.get_outputs()]
    values = {name: ort.OrtValue.ortvalue_from_numpy(value, device, 0) for name, value in inputs.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in names:
        binding.bind_output(name, device)

    def step() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    loaded = Loaded(step, lambda: dict(zip(names, binding.copy_outputs_to_cpu(), strict=True)))
    return loaded, f"{ort.__version__}, {'GPU' if device == 'cuda' else 'CPU'}"


if __name__ == "__main__":
    serve(load)
