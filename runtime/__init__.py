"""Loads and runs executables. Nothing here imports xDSL, ONNX or Numba."""
