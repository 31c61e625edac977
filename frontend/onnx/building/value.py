"""The type of what a name in an ONNX graph stands for."""

from ....dialects.graph.expr import Expr

OnnxValue = Expr | tuple[Expr, ...]
"""A tensor, or an ONNX sequence of them, which exists only while importing."""
