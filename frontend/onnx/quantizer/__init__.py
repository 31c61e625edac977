"""The quantisation of an ONNX model's weights, from files to files and in pieces."""
