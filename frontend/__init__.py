"""A model in, graph IR out, and back: ONNX, IR text and the builder."""
