"""What a name in an ONNX graph stands for."""

from ...dialects.graph.tensor import Tensor

Value = Tensor | tuple[Tensor, ...]
"""A tensor, or an ONNX sequence of them, which exists only while importing."""
