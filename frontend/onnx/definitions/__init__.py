"""What ONNX, PopART and exporters state about ops, attributes and tensors."""
