"""What a name in an ONNX graph stands for."""

from ...dialects.graph.expr import Expr

Value = Expr | tuple[Expr, ...]
"""A tensor, or an ONNX sequence of them, which exists only while importing."""
