"""Published models, checked against ONNX Runtime: `./dev models`."""
