"""ONNX's messages and wire format, and the tensors that a model's files store."""
