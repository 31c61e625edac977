"""Reading ONNX files without their weights, and importing them into the graph dialect."""
