"""The plain data that sessions and the compiler exchange. It needs no xDSL, ONNX or Numba."""
