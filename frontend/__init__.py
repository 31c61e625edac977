"""Models in, results out: ONNX, options, the pipeline and the sessions."""
