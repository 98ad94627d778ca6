"""The sweep of every operator, beside ONNX Runtime and beside the machine's limit."""
