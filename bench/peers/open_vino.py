"""OpenVINO, tuned for latency, with static shapes, and held to float32 where it would pick bfloat16."""

import argparse

import openvino as ov

from bench.peers.program import Arrays, Loaded, make_parser, serve


def load(options: argparse.Namespace, inputs: Arrays) -> Loaded:
    core = ov.Core()
    model = core.read_model(options.graph)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": options.intra_op,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    for name, value in inputs.items():
        request.set_tensor(name, ov.Tensor(value))
    return Loaded(
        step=lambda: request.infer(share_outputs=True),
        # An output also has the names of the values that were merged into it.
        outputs=lambda: {
            name: request.get_tensor(port).data for port in compiled.outputs for name in port.get_names()
        },
    )


if __name__ == "__main__":
    serve(make_parser().parse_args(), load, ov.__version__.partition("-")[0])
